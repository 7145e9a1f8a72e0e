"""The files of a preflight's result, and whether it is still current. The plan imports this.

The source's fingerprint covers only what lies in it. So a result lists the other files that it
depends on, and its manifest has a digest of their states.
"""

import hashlib
import os
from pathlib import Path

from tensormill.core import file_states
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.records import read_records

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


def outside_state(listing: Path) -> str:
    """Changes when a listed file is made, edited, replaced or removed."""
    digest = hashlib.sha256()
    for record in read_records(listing):
        try:
            state = file_states.state_of(os.stat(record["path"]))
        except (OSError, ValueError):
            state = "missing"
        digest.update(f"{state}\n".encode())
    return digest.hexdigest()


def outside_has_changed(result: Path) -> bool:
    try:
        recorded = Manifest.read(result).inputs.get(OUTSIDE_STATE)
        return recorded is not None and recorded != outside_state(result / OUTSIDE)
    except (UserError, OSError, ValueError):
        return False  # a result that is not whole is redone anyway
