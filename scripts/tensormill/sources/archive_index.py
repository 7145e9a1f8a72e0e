"""Where samples lie in a zip or a plain tar, so that they can be read with no unpacking.

The index is an SQLite file, in which a shard looks up its own samples without loading the others.
"""

import hashlib
import os
import re
import sqlite3
import weakref
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.disk import read_ahead
from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.sources.entries import DamageError, Entry, Span, TruncationError

INDEX = "index.sqlite"
OWN_ARCHIVE = "archive"  # a second name for a download, which may then be deleted
LARGEST_ENTRY = 64 * 10**6  # one is read into memory whole, so larger ones are unpacked
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE archive (path BLOB, stamp TEXT);
    CREATE TABLE entries (
        name BLOB PRIMARY KEY, state TEXT, start INT, length INT, size INT, is_deflated INT, crc INT
    ) WITHOUT ROWID;
"""


class Indexed(NamedTuple):
    state: str  # a digest of its bytes as they lie there, so a new archive keeps most states
    span: Span


class MustUnpackError(Exception):
    """The archive has what only files on a disk can settle. The message says what."""


class IndexWriter:
    """Takes the entries whose names end in `suffix`, which is a regular expression."""

    def __init__(self, folder: Path, archive: Path, suffix: str) -> None:
        self._is_sample = re.compile(rf"(?i)(?:{suffix})\Z").search
        self._file = archive.open("rb", buffering=0)
        self._database = _connect(folder / INDEX, "nolock=1")
        self._database.executescript(_SCHEMA)
        row = (os.fsencode(archive), _stamp(self._file))
        self._database.execute("INSERT INTO archive VALUES (?, ?)", row)
        self.count = self.at_top = 0

    def takes(self, entry: Entry) -> bool:
        if (span := entry.span) is None or not span.length <= 2 * span.size <= 2 * LARGEST_ENTRY:
            return False
        name = os.fsdecode(entry.name).replace("\\", "/").removeprefix("./")
        return bool(self._is_sample(name)) and not why_hidden(name)

    def read(self, span: Span) -> Indexed:
        data = os.pread(self._file.fileno(), span.length, span.start)
        if len(data) != span.length:
            raise TruncationError
        # Twice as quick as SHA-256 on older processors, and it only has to show a change.
        return Indexed(f"{hashlib.sha1(data, usedforsecurity=False).hexdigest()} {span.crc}", span)

    def add(self, name: str, entry: Indexed) -> None:
        row = (os.fsencode(name), entry.state, *entry.span)
        try:
            self._database.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise MustUnpackError(f"holds {name} twice") from None
        self.count += 1
        self.at_top += "/" not in name

    def find(self, name: str) -> Indexed | None:
        return _find(self._database, name)

    def close(self) -> None:
        self._file.close()
        self._database.commit()
        self._database.close()


class ArchiveIndex:
    """The index in a staged `folder`. It can be pickled, for a process that opens it anew."""

    def __init__(self, folder: Path, origin: str) -> None:
        self._folder, self._origin = folder, origin

    def __reduce__(self) -> tuple[Any, ...]:
        return ArchiveIndex, (self._folder, self._origin)

    def names(self, prefix: str) -> Iterator[str]:
        """Those that start with `prefix`, without it."""
        start = os.fsencode(prefix)
        for (name,) in self._database.execute("SELECT name FROM entries WHERE name > ?", (start,)):
            if not name.startswith(start):
                return
            yield os.fsdecode(name.removeprefix(start))

    def find(self, name: str) -> Indexed | None:
        return _find(self._database, name)

    def prefetch(self, span: Span) -> None:
        read_ahead(self._archive[0].fileno(), span.start, span.length)

    def read(self, name: str, span: Span) -> bytes:
        """Damage is the archive's and stops the run, even where unusable samples are skipped."""
        file, stamp = self._archive
        data = os.pread(file.fileno(), span.length, span.start)
        if _stamp(file) != stamp:
            raise UserError(f"{self._origin} has just changed. Run again.")
        try:
            if span.is_deflated:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, span.size + 1)
        except zlib.error as error:
            raise UserError(f"{self._origin} {DamageError(f'{error}, in {name}')}") from None
        if len(data) != span.size or (span.crc is not None and span.crc != zlib.crc32(data)):
            raise UserError(f"{self._origin} {DamageError(f'bad CRC in {name}')}")
        return data

    @cached_property
    def _database(self) -> sqlite3.Connection:
        try:
            database = _connect(self._folder / INDEX, "mode=ro&immutable=1")
            weakref.finalize(self, database.close)
            database.execute("SELECT * FROM archive").close()
        except sqlite3.DatabaseError:
            raise UserError(
                f"{self._folder / INDEX} is gone or damaged. Run `tensormill clean`, and try again."
            ) from None
        return database

    @cached_property
    def _archive(self) -> tuple[Any, str]:
        [(path, stamp)] = self._database.execute("SELECT * FROM archive")
        own = self._folder / OWN_ARCHIVE
        try:
            file = open(own if own.is_file() else path, "rb", buffering=0)  # noqa: SIM115
        except OSError as error:  # or each sample would be called unusable
            raise UserError(f"{self._origin}: {error.strerror}. Put it back.") from None
        weakref.finalize(self, file.close)
        return file, stamp


def _connect(path: Path, options: str) -> sqlite3.Connection:
    """With no locks: nobody shares it while it is written, and some cluster disks have none."""
    uri = f"{path.absolute().as_uri()}?{options}"
    return sqlite3.connect(uri, uri=True, check_same_thread=False)


def _find(database: sqlite3.Connection, name: str) -> Indexed | None:
    row = database.execute("SELECT * FROM entries WHERE name = ?", (os.fsencode(name),)).fetchone()
    return Indexed(row[1], Span(*row[2:])) if row else None


def _stamp(file: Any) -> str:
    """With no change time, which moves when a download's other name is removed."""
    status = os.fstat(file.fileno())
    return f"{status.st_size} {status.st_mtime_ns}"
