"""The local copy of a remote location. It outlives failures, so that a transfer resumes.

files/        the objects, under their names
unfinished/   large objects on their way, each with a list of the ranges that have arrived
fetched.jsonl a line for each whole, checked file: its name, its object's stamp and its own state
whole.json    there only while files/ is exactly one version of the location
"""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

from tensormill.core.ownership import OwnedFolder
from tensormill.core.records import read_json, write_json
from tensormill.core.upgrade import ANY_CONTENT, DOWNLOAD

WHOLE = "whole.json"


@dataclass(frozen=True)
class Whole:
    origin: str  # the address, in its public form
    version: str
    file: str | None  # its name, if the location is one object
    sha256: str | None  # if one was asked for, and so checked


@dataclass(frozen=True)
class Download:
    folder: Path

    @cached_property
    def owned(self) -> OwnedFolder:
        return OwnedFolder(self.folder, DOWNLOAD)

    @property
    def files(self) -> Path:
        return self.folder / "files"

    @property
    def unfinished(self) -> Path:
        return self.folder / "unfinished"

    @property
    def journal(self) -> Path:
        return self.folder / "fetched.jsonl"

    def whole(self) -> Whole | None:
        with suppress(OSError, ValueError, TypeError):
            return Whole(**read_json(self.folder / WHOLE))
        return None

    def seal(self, whole: Whole) -> None:
        with self.owned.scratch() as scratch:
            write_json(scratch / WHOLE, asdict(whole))
            self.owned.put(scratch / WHOLE, ANY_CONTENT)

    def journal_line(self, name: str, stamp: str) -> bytes:
        return json.dumps([name, stamp, self._state(name)]).encode() + b"\n"

    def fetched(self) -> Iterator[tuple[str, str | None]]:
        """Each file's name and stamp; None for one that has since been deleted or edited."""
        with suppress(FileNotFoundError), self.journal.open("rb") as lines:
            for line in lines:
                with suppress(ValueError):  # a line that a crash cut short
                    name, stamp, state = json.loads(line)
                    yield name, stamp if state == self._state(name) else None

    def is_intact(self) -> bool:
        if self.whole() is None or not self.journal.exists() or not self.files.is_dir():
            return False
        fetched = dict(self.fetched())
        return None not in fetched.values() and self._is_journal_whole(fetched)

    def _is_journal_whole(self, fetched: Collection[str]) -> bool:
        """Earlier releases did not flush it, so a power cut may have taken its last lines."""
        if not fetched:
            return not any(names for _, _, names in os.walk(self.files))
        return all(
            name.removeprefix("files/") in fetched
            for name in self.owned.files
            if name.startswith("files/") and not name.endswith("/")
        )

    def _state(self, name: str) -> str:
        try:
            status = os.stat(f"{self.folder}/files/{name}")
        except OSError:
            return "missing"
        return f"{status.st_size} {status.st_mtime_ns}"


def pinned_version(sha256: str) -> str:
    """A location with a sha256 cannot change, so nobody need look at its server."""
    return f"sha256:{sha256}"
