"""Watching the files that a preflight read outside its source, whose fingerprint misses them."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from tensormill.core import file_states
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.records import read_records
from tensormill.ocr.settings import OUTSIDE

STATE = "outside_source"  # among a manifest's inputs


def state_of(listing: Path) -> str:
    """Changes when a listed file is made, edited, replaced or removed."""
    return _state(record["path"] for record in read_records(listing))


def has_changed(result: Path) -> bool:
    try:
        recorded = Manifest.read(result).inputs.get(STATE)
        return recorded is not None and recorded != state_of(result / OUTSIDE)
    except (UserError, OSError, ValueError):
        return False  # a result that is not whole is redone anyway


def _state(paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        try:
            digest.update(f"{file_states.state_of(os.stat(path))}\n".encode())
        except (OSError, ValueError):
            digest.update(b"missing\n")
    return digest.hexdigest()
