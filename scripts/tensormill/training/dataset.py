"""Telling whether the data is what a run had, without reading it where that can be avoided."""

import hashlib
import heapq
import json
import os
import zlib
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from tensormill.core.digests import file_digest
from tensormill.core.file_states import state_of
from tensormill.core.junk_files import is_junk
from tensormill.core.progress import Progress
from tensormill.sources.walk import walk
from tensormill.training.given import Located

_READERS, _BATCH = 8, 1024


@dataclass
class Changes:
    """What happened to the data during a run."""

    state: str = ""  # of all of it, afterwards
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # or replaced, or removed


class Dataset:
    def __init__(self, found: Located, max_entries: int) -> None:
        self.path = found.path
        self.known_sha256 = found.sha256
        self._max_entries = max_entries
        # Each file as `sha256` read it. Compressed batches take about 50 bytes a file.
        self._as_read: list[bytes] = []

    def is_same_as(self, record: Mapping[str, Any]) -> bool:
        if not self.known_sha256 and self._survey["state"] in record["states"]:
            return True
        return bool(self.sha256 == record["sha256"])

    def record(self) -> dict[str, Any]:
        counts = {key: self._survey[key] for key in ("files", "bytes")}
        return {"sha256": self.sha256, **counts, "states": [self._survey["state"]]}

    def state_now(self) -> str:
        return str(self._look()["state"])

    def changes(self, caches: Collection[str]) -> Changes:
        """Since `record` read the files. Nothing that happens to `caches` is an edit."""
        changes, digest = Changes(), hashlib.sha256()
        before = (file for batch in self._as_read for file in json.loads(zlib.decompress(batch)))
        now = ((name, state_of(os.stat(path)), None) for name, path in self._files())
        # Both are in the order of a walk, so neither needs to be held whole.
        merged = heapq.merge(before, now, key=lambda file: file[0].split("/"))
        for name, files in groupby(merged, key=lambda file: file[0]):
            (_, old_state, old_content), *others = files
            is_gone = old_content is not None and not others
            state = others[0][1] if others else old_state
            if not is_gone:
                digest.update(_state_entry(name, state))
            if old_content is None:
                changes.added.append(name)
            elif name not in caches and (
                is_gone or (state != old_state and self._content_of(name) != old_content)
            ):
                changes.edited.append(name)
        changes.state = digest.hexdigest()
        return changes

    @cached_property
    def sha256(self) -> str:
        """An archive's own digest, or one of every file's name and content."""
        if self.known_sha256:
            return self.known_sha256
        digest, files = hashlib.sha256(), self._files()
        progress = Progress(f"Reading {self.path}", "files", self._survey["files"])
        with ThreadPoolExecutor(_READERS) as pool:
            while batch := dict(islice(files, _BATCH)):
                states = [state_of(os.stat(path)) for path in batch.values()]
                contents = pool.map(file_digest, map(Path, batch.values()))
                read = []
                for name, state, content in zip(batch, states, contents, strict=True):
                    digest.update(os.fsencode(f"{name}\0{content}\0"))
                    read.append((name, state, content))
                    progress.advance()
                self._as_read.append(zlib.compress(json.dumps(read).encode(), 1))
        return digest.hexdigest()

    @cached_property
    def _survey(self) -> dict[str, Any]:
        return self._look()

    def _look(self) -> dict[str, Any]:
        digest, count, size = hashlib.sha256(), 0, 0
        for name, path in self._files():
            status = os.stat(path)
            digest.update(_state_entry(name, state_of(status)))
            count, size = count + 1, size + status.st_size
        return {"state": digest.hexdigest(), "files": count, "bytes": size}

    def _content_of(self, name: str) -> str:
        return file_digest(self.path if self.path.is_file() else self.path / name)

    def _files(self) -> Iterator[tuple[str, str]]:
        """Names and paths, as text: a million `Path`s take longer than the disk does."""
        if self.path.is_file():
            yield self.path.name, str(self.path)
            return
        for name, entry in walk(self.path, self._max_entries):
            is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
            if is_file and not is_junk(name):
                yield name, entry.path


def _state_entry(name: str, state: str) -> bytes:
    return os.fsencode(f"{name}\0{state}\0")
