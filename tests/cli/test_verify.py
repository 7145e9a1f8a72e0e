import json
import os
import shutil
from pathlib import Path

import pytest

from support.files import jpegs, write_tree


@pytest.fixture(autouse=True)
def _copied_result(_in_tmp_path, cli):
    cli("bin", write_tree("data", jpegs("a.jpg", "b.jpg")), "out")
    shutil.copytree("out", "copy", copy_function=shutil.copyfile)
    shutil.rmtree("out")
    shutil.rmtree("data")


def test_a_copy_verifies_by_itself(cli):
    printed = cli("verify", write_tree("copy", {"notes.txt": b"mine"}))
    assert "all 6 files match" in printed
    assert "not checked: notes.txt" in printed


def test_every_difference_is_listed(cli):
    data = bytearray(Path("copy/bin/a.bin").read_bytes())
    data[1000] ^= 1
    write_tree("copy", {"bin/a.bin": data, "bin/old.bin": b"", "prep_bin.info": b""})
    os.remove("copy/bin/b.bin")
    assert sorted(cli.refuses("verify", "copy").splitlines()[1:]) == [
        "  changed: bin/a.bin",
        "  changed: prep_bin.info",
        "  extra: bin/old.bin",
        "  missing: bin/b.bin",
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "Upgrade tensormill"),
        ({"outputs": {}}, "damaged"),
        ({"outputs": []}, "damaged"),
        ({"outputs": {"../x": "0" * 64}}, "damaged"),
    ],
)
def test_an_unusable_manifest_is_refused(cli, change, message):
    path = Path("copy/manifest.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert message in cli.refuses("verify", "copy")


def test_a_folder_with_no_manifest_is_refused(cli):
    assert "not a finished result" in cli.refuses("verify", "copy/bin")
