"""manifest.json: how a result folder was made, and the digest of every file in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.digests import SHA256_LENGTH, XXH128_LENGTH
from tensormill.core.errors import UserError
from tensormill.core.records import read_json, write_json
from tensormill.version import __version__

MANIFEST = "manifest.json"
REPORT = "report.html"  # beside a manifest but not in it, since later steps add to it
RECEIPT = "receipt.json"  # seals a step's folder under work/, as a manifest seals a result
FORMAT_VERSION = 2  # in version 1, tensors had SHA-256 digests too
_HEX_DIGITS = b"0123456789abcdef"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    tensormill: str = __version__
    stage: str
    fingerprint: str | None  # of the workflow step; the one-off commands have none
    settings: Mapping[str, Any]
    versions: Mapping[str, str]
    summary: Mapping[str, Any]
    inputs: Mapping[str, Any]
    outputs: Mapping[str, str]  # path inside the folder -> digest: see core/digests.py

    def write(self, folder: Path, durable: bool = True) -> None:
        """Write this last: a folder with a manifest is whole."""
        write_json(folder / MANIFEST, vars(self), durable)

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST
        if not path.is_file():
            raise UserError(
                f"{folder} has no {MANIFEST}, so it is not a finished result. "
                "Name a folder such as results/images/val/tresnet."
            )
        try:
            document = read_json(path)
            if document["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {document['format_version']}, and this "
                    f"tensormill reads up to {FORMAT_VERSION}. Upgrade tensormill."
                )
            manifest = cls(**{name: document[name] for name in cls.__dataclass_fields__})
            if manifest._lists_plain_outputs():
                return manifest
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            pass
        raise UserError(f"{path} is damaged or not tensormill's. Copy or make the result again.")

    def _lists_plain_outputs(self) -> bool:
        parts = f"/{'/'.join(self.outputs)}/"
        is_plain = "//" not in parts and "/../" not in parts
        digests = self.outputs.values()  # checked all at once, as there may be millions
        is_hex = not "".join(digests).encode().translate(None, _HEX_DIGITS)
        return is_plain and is_hex and set(map(len, digests)) <= {SHA256_LENGTH, XXH128_LENGTH}
