"""The files of a preflight's result, and whether it is still current. The plan imports this.

The source's fingerprint covers only what lies in it. So a result lists the other files that it
depends on, and its manifest has a digest of their states.
"""

import hashlib
import os
import time
from pathlib import Path

from tensormill.core import file_states
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.records import read_records, write_records

REPORT_JSON = "report.json"
LINES = "lines.tsv"
CHARACTERS = "characters.tsv"
SUMMARY = "summary.txt"
OUTSIDE = "outside.jsonl"  # the files that were read from outside the source
FIXED = "fixed"
FIXED_CONFIG = "config.yml"
FIXED_DICTIONARY = "dict.txt"
FIXED_COMMAND = "train.sh"
FIXED_IMAGES = "images"

OUTSIDE_STATE = "outside_source"  # a key of the manifest's inputs


def list_outside(listing: Path, data_files: list[str], code_files: list[str]) -> None:
    records: list[dict[str, object]] = [{"path": path} for path in data_files]
    records += [{"path": path, "is_code": True} for path in code_files]
    write_records(listing, records)


def outside_state(listing: Path, started_ns: int | None = None) -> str:
    """Changes when a listed file is made, edited, replaced or removed.

    A file that has changed since `started_ns` may have been read before the change. It gets a state
    that no file has, so that the result is stale at once.
    """
    digest = hashlib.sha256()
    for record in read_records(listing):
        state = _state(record["path"], record.get("is_code", False), started_ns)
        digest.update(f"{state}\n".encode())
    return digest.hexdigest()


def _state(path: str, is_code: bool, started_ns: int | None) -> str:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return "missing"
    if is_code:
        # conda and uv link one file into many envs, and each new link moves its change time.
        state = f"{status.st_size} {status.st_mtime_ns}"
        changed_ns = status.st_mtime_ns
    else:
        state = file_states.state_of(status)
        changed_ns = status.st_ctime_ns
    # A time in the future comes from another machine's clock, and says nothing.
    if started_ns and started_ns <= changed_ns <= time.time_ns():
        return "changed meanwhile"
    return state


def outside_has_changed(result: Path) -> bool:
    try:
        recorded = Manifest.read(result).inputs.get(OUTSIDE_STATE)
    except (UserError, OSError, ValueError):
        return False  # a result without its manifest is redone anyway
    if recorded is None:
        return False
    try:
        return bool(recorded != outside_state(result / OUTSIDE))
    except (OSError, ValueError, LookupError, TypeError):
        return True  # the list is damaged
