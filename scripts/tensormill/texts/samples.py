"""A file's texts as a source tree, in which each is named by its index, from 000000."""

import gc
import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from tensormill.core.console import silenced
from tensormill.core.errors import UserError
from tensormill.exports.kind import SampleKind
from tensormill.labels.given import only_file
from tensormill.sources.staged import Staged
from tensormill.sources.tree import EntryType, SourceTree
from tensormill.texts.read import Text, TextSettings, read_texts

TEXTS = SampleKind("texts", "text", "TSV, CSV, JSON, Parquet or CoNLL", lambda *_: None)
_as_json = json.JSONEncoder(default=str).encode


def text_name(index: int) -> str:
    return f"{index:06}"


class Rows(SourceTree):
    """It holds one text at a time. Going back to an earlier one reads the file from its start."""

    def __init__(self, staged: Path, reading: Mapping[str, Any]) -> None:
        origin, path = only_file(staged, reading["inside"])
        super().__init__(origin, Staged.read(staged).sha256)
        self.found = read_texts(path, origin, TextSettings.of(reading))
        self._staged = staged
        self._reading = reading
        self._upcoming: Iterator[Text] = iter(self.found.texts)
        self._index = -1
        self._content = b""  # of the text at that index

    def __reduce__(self) -> tuple[Any, ...]:
        return open_rows_again, (self._staged, self._reading)

    def list(self) -> Iterator[tuple[str, EntryType]]:
        max_entries = self._reading["max_entries"]
        count = 0
        for count, _ in enumerate(self.found.rows or self.found.texts, 1):
            if count > max_entries:
                raise UserError(
                    f"{self.origin} holds over {max_entries:,} texts. Raise limits.entries."
                )
            yield text_name(count - 1), "file"
        if not count:
            raise UserError(f"{self.origin} holds 0 texts. Check that it is the right file.")
        parts = (part for text in self.found.texts for part in text.parts)
        if self.found.form == "plain" and not any(part.strip() for part in parts):
            raise UserError(
                f"{self.origin}: every text is empty. Set `text` to the column that holds them."
            )

    def open(self, name: str) -> BinaryIO:
        return io.BytesIO(self.read(name))

    def read(self, name: str) -> bytes:
        index = int(name)
        if index < self._index:
            self._upcoming = iter(self.found.texts)
            self._index = -1
        if index > self._index:
            text = next(islice(self._upcoming, index - self._index - 1, None), None)
            if text is None:
                raise UserError(f"{self.origin} has changed during the run. Run again.")
            sample = {"form": self.found.form, "parts": text.parts, "row": text.row}
            if self._reading["max_blocks"]:
                sample["max_blocks"] = self._reading["max_blocks"]
            self._content = _as_json(sample).encode()
            self._index = index
        return self._content

    def state(self, name: str) -> str:
        return hashlib.sha256(self.read(name)).hexdigest()[:32]


def open_rows(staged: Path, reading: Mapping[str, Any]) -> Rows:
    gc.set_threshold(100_000)  # a job on texts makes millions of small objects, and hardly a cycle
    return Rows(staged, reading)


def open_rows_again(staged: Path, reading: Mapping[str, Any]) -> Rows:
    """The job that lists them has said how the file was read."""
    with silenced():
        return open_rows(staged, reading)
