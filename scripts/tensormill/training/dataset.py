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
from typing import Any, NamedTuple

from tensormill.core.digests import file_digest
from tensormill.core.file_states import state_of
from tensormill.core.junk_files import is_junk
from tensormill.core.progress import Progress
from tensormill.sources.walk import walk
from tensormill.training.inputs import Located

_READERS = 8
_BATCH = 1024


@dataclass
class DataChanges:
    """What happened to the data during a run."""

    state: str = ""  # of all of it, afterwards
    added: list[str] = field(default_factory=list)
    edited: list[str] = field(default_factory=list)  # or replaced, or removed


class _Survey(NamedTuple):
    state: str  # a digest of every file's name, size and times
    files: int
    bytes: int


class _Sighting(NamedTuple):
    name: str
    state: str
    sha256: str | None  # None if the file was only looked at, after the run


class TrainingData:
    def __init__(self, found: Located, max_entries: int) -> None:
        self.path = found.path
        self.known_sha256 = found.sha256
        self._max_entries = max_entries
        # Each file as `sha256` read it. Compressed batches take about 50 bytes a file.
        self._as_read: list[bytes] = []

    def is_same_as(self, record: Mapping[str, Any]) -> bool:
        if not self.known_sha256 and self._first_survey.state in record["states"]:
            return True
        return bool(self.sha256 == record["sha256"])

    def record(self) -> dict[str, Any]:
        survey = self._first_survey
        return {
            "sha256": self.sha256,
            "files": survey.files,
            "bytes": survey.bytes,
            "states": [survey.state],
        }

    def state_now(self) -> str:
        return self._survey().state

    def changes(self, caches: Collection[str]) -> DataChanges:
        """Since `record` read the files. Nothing that happens to `caches` is an edit."""
        changes = DataChanges()
        digest = hashlib.sha256()
        for name, before, after in self._before_and_after():
            if after:
                digest.update(_state_entry(name, after.state))
            if before is None:
                changes.added.append(name)
            elif name not in caches and self._is_edited(before, after):
                changes.edited.append(name)
        changes.state = digest.hexdigest()
        return changes

    @cached_property
    def sha256(self) -> str:
        """An archive's own digest, or one of every file's name and content."""
        if self.known_sha256:
            return self.known_sha256
        digest = hashlib.sha256()
        files = self._files()
        progress = Progress(f"Reading {self.path}", "files", self._first_survey.files)
        with ThreadPoolExecutor(_READERS) as pool:
            while batch := dict(islice(files, _BATCH)):
                states = [state_of(os.stat(path)) for path in batch.values()]
                contents = pool.map(file_digest, map(Path, batch.values()))
                read = []
                for name, state, content in zip(batch, states, contents, strict=True):
                    digest.update(os.fsencode(f"{name}\0{content}\0"))
                    read.append((name, state, content))
                    progress.advance()
                self._as_read.append(zlib.compress(json.dumps(read).encode(), level=1))
        return digest.hexdigest()

    @cached_property
    def _first_survey(self) -> _Survey:
        return self._survey()

    def _survey(self) -> _Survey:
        digest = hashlib.sha256()
        count = size = 0
        for name, path in self._files():
            status = os.stat(path)
            digest.update(_state_entry(name, state_of(status)))
            count += 1
            size += status.st_size
        return _Survey(digest.hexdigest(), count, size)

    def _before_and_after(self) -> Iterator[tuple[str, _Sighting | None, _Sighting | None]]:
        batches = (json.loads(zlib.decompress(batch)) for batch in self._as_read)
        earlier = (_Sighting(*file) for batch in batches for file in batch)
        later = (_Sighting(name, state_of(os.stat(path)), None) for name, path in self._files())
        # Both are in the order of a walk, so neither needs to be held whole.
        merged = heapq.merge(earlier, later, key=lambda file: file.name.split("/"))
        for name, sightings in groupby(merged, key=lambda file: file.name):
            before = after = None
            for sighting in sightings:
                if sighting.sha256 is None:
                    after = sighting
                else:
                    before = sighting
            yield name, before, after

    def _is_edited(self, before: _Sighting, after: _Sighting | None) -> bool:
        if after is None:
            return True
        if after.state == before.state:
            return False
        path = self.path if self.path.is_file() else self.path / before.name
        return file_digest(path) != before.sha256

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
