"""A file's texts as a source tree, in which each is named by its place, from 000000."""

import gc
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from tensormill.core.console import silenced
from tensormill.core.errors import UserError
from tensormill.exports.kind import SampleKind
from tensormill.labels.given import only_file
from tensormill.sources.staged import Staged
from tensormill.sources.tree import EntryType, SourceTree
from tensormill.texts.read import Texts, read_texts

TEXTS = SampleKind("texts", "text", "TSV, CSV, JSON, Parquet or CoNLL", lambda *_: None)
_as_json = json.JSONEncoder(default=str).encode


class Rows(SourceTree):
    def __init__(self, found: Texts, origin: str, sha256: str | None = None) -> None:
        super().__init__(origin, sha256)
        self.found = found

    def list(self) -> Iterator[tuple[str, EntryType]]:
        return ((f"{place:06}", "file") for place in range(len(self.found.texts)))

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self.read(name))

    def read(self, name: str) -> bytes:
        text = self.found.texts[int(name)]
        return _as_json({"form": self.found.form, "parts": text.parts, "row": text.row}).encode()

    def state(self, name: str) -> str:
        return hashlib.sha256(self.read(name)).hexdigest()[:32]


def open_rows(staged: Path, reading: Mapping[str, Any]) -> Rows:
    origin, path = only_file(staged, reading["inside"])
    gc.set_threshold(100_000)  # a job on texts makes millions of small objects, and hardly a cycle
    found = read_texts(path, origin, reading)
    if not 0 < len(found.texts) <= reading["max_entries"]:
        raise UserError(
            f"{origin} holds {len(found.texts):,} texts. "
            + ("Raise limits.entries." if found.texts else "Check that it is the right file.")
        )
    return Rows(found, origin, Staged.read(staged).sha256)


def open_rows_again(staged: Path, reading: Mapping[str, Any]) -> Rows:
    """The job that lists them has said how the file was read."""
    with silenced():
        return open_rows(staged, reading)
