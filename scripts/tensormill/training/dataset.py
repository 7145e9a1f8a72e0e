"""Telling whether the data is what a run had, without reading it where that can be avoided."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from tensormill.core.digests import file_digest
from tensormill.core.file_states import state_of
from tensormill.core.litter import is_litter
from tensormill.core.progress import Progress
from tensormill.sources.walk import walk
from tensormill.training.given import Found

_READERS, _BATCH = 8, 1024


class Dataset:
    def __init__(self, found: Found, most_entries: int) -> None:
        self.path = found.path
        self._known = found.sha256
        self._most_entries = most_entries

    def is_same_as(self, record: Mapping[str, Any]) -> bool:
        if not self._known and self._survey["state"] in record["states"]:
            return True
        return bool(self.sha256 == record["sha256"])

    def record(self) -> dict[str, Any]:
        counts = {key: self._survey[key] for key in ("files", "bytes")}
        return {"sha256": self.sha256, **counts, "states": [self._survey["state"]]}

    def state_now(self) -> str:
        return str(self._look()["state"])

    @cached_property
    def sha256(self) -> str:
        """An archive's own digest, or one of every file's name and content."""
        if self._known:
            return self._known
        digest, files = hashlib.sha256(), self._files()
        progress = Progress(f"Reading {self.path}", "files", self._survey["files"])
        with ThreadPoolExecutor(_READERS) as pool:
            while batch := dict(islice(files, _BATCH)):
                paths = map(Path, batch.values())
                for name, content in zip(batch, pool.map(file_digest, paths), strict=True):
                    digest.update(os.fsencode(f"{name}\0{content}\0"))
                    progress.advance()
        return digest.hexdigest()

    @cached_property
    def _survey(self) -> dict[str, Any]:
        return self._look()

    def _look(self) -> dict[str, Any]:
        digest, count, size = hashlib.sha256(), 0, 0
        for name, path in self._files():
            status = os.stat(path)
            digest.update(os.fsencode(f"{name}\0{state_of(status)}\0"))
            count, size = count + 1, size + status.st_size
        return {"state": digest.hexdigest(), "files": count, "bytes": size}

    def _files(self) -> Iterator[tuple[str, str]]:
        """Names and paths, as text: a million `Path`s take longer than the disk does."""
        if self.path.is_file():
            yield self.path.name, str(self.path)
            return
        for name, entry in walk(self.path, self._most_entries):
            is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
            if is_file and not is_litter(name):
                yield name, entry.path
