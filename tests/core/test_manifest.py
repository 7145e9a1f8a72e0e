import json
from pathlib import Path

import pytest

from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest

DIGEST = "0123456789abcdef" * 4


def read_back(*digests):
    outputs = {f"{number}.bin": digest for number, digest in enumerate(digests)}
    empty = {key: {} for key in ("settings", "versions", "summary", "inputs")}
    manifest = Manifest(stage="images", fingerprint=None, outputs=outputs, **empty)
    Path("manifest.json").write_text(json.dumps(vars(manifest)))
    return list(Manifest.read(Path()).outputs.values())


def test_digests_are_read_back():
    assert read_back(DIGEST, DIGEST[::-1]) == [DIGEST, DIGEST[::-1]]


@pytest.mark.parametrize(
    "digests",
    [
        (DIGEST[1:], DIGEST + "0"),
        *((DIGEST, odd) for odd in (DIGEST.upper(), "é" * 64, "\ud800" * 64, "", 5, None, [])),
    ],
    ids=ascii,
)
def test_anything_but_a_sha256_is_damage(digests):
    with pytest.raises(UserError, match="is damaged"):
        read_back(*digests)
