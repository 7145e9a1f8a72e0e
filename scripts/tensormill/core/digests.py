"""SHA-256, as hexadecimal text."""

import hashlib
import json
from pathlib import Path

_SORTED = json.JSONEncoder(sort_keys=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def value_digest(value: object) -> str:
    """The digest of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(_SORTED.encode(value).encode()).hexdigest()
