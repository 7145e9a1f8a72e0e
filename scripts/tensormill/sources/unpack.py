"""Unpacking an archive, and the archives directly inside it."""

import errno
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast

from tensormill.core.console import say
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted
from tensormill.core.progress import Progress
from tensormill.sources.archive_index import IndexWriter
from tensormill.sources.entries import ArchiveError, DamageError, Entry, TruncationError
from tensormill.sources.libarchive_reader import libarchive_entries
from tensormill.sources.limits import SourceLimits
from tensormill.sources.parts import open_parts
from tensormill.sources.readers import (
    DECOMPRESSION_ERRORS,
    ZipReader,
    declared_entries,
    tar_entries,
)
from tensormill.sources.sniff import HEAD_BYTES, Kind, archive_kind
from tensormill.sources.tree_writer import TreeWriter

_INNER_TAR = re.compile(r"(?is)(.*[^./\\])\.(tar(\.(gz|bz2|xz|zst))?|tgz)")
_BYTES_BETWEEN_DISK_CHECKS = 100 * 10**6  # other jobs fill the same disk


class Budget:
    def __init__(self, limits: SourceLimits, folder: Path, task: str) -> None:
        self._limits = limits
        self._folder = folder
        self._task = task
        self._room = 0
        self.entries = 0
        self.bytes = 0

    def check(self, entries: int, size: int, needs_room: bool = True) -> None:
        """Refuse now if this much more would be too much."""
        if self.entries + entries > self._limits.entries:
            raise ArchiveError(
                f"holds more than the limit of {self._limits.entries:,} entries. "
                "If that is as it should be, raise limits.entries."
            )
        if self.bytes + size > self._limits.unpacked_bytes:
            raise ArchiveError(
                f"unpacks to more than the limit of {byte_size(self._limits.unpacked_bytes)}. "
                "If that is as it should be, raise limits.unpacked_bytes."
            )
        if needs_room:
            self.check_room(size)

    def check_room(self, size: int) -> None:
        if size > self._room:
            free = require_room(self._folder, size, self._task)
            self._room = min(free, _BYTES_BETWEEN_DISK_CHECKS)

    def spend(self, size: int, entries: int = 1, needs_room: bool = True) -> None:
        """Count an entry, before it is written."""
        self.check(entries, size, needs_room)
        self.entries += entries
        self.bytes += size
        if needs_room:
            self._room -= size


def unpack(
    parts: Sequence[Path],
    kind: Kind,
    folder: Path,
    budget: Budget,
    origin: str,
    encoding: str | None = None,
    index: IndexWriter | None = None,
) -> None:
    """Fill the empty `folder`. An inner `NAME.tar` becomes the folder `NAME`, one level deep.

    What `index` takes is counted and checked like the rest, but is not written.
    """
    spent = budget.bytes
    with (
        open_parts(parts) as file,
        tempfile.TemporaryDirectory(dir=folder.parent) as holding,
        blaming(origin, _other_causes(kind, len(parts))),
    ):
        writer = TreeWriter(folder, Path(holding), encoding, index)
        entries = _open(file, parts, kind, budget, needs_room=index is None)
        progress = Progress(f"{'index' if index else 'unpack'} {origin}", "entries")
        for entry, within in _with_inner_tars(entries, origin):
            budget.spend(entry.size, needs_room=not (index and index.takes(entry)))
            writer.add(entry, within)
            progress.advance()
        writer.finish()

    if index and index.count:
        done = f"{counted(index.count, 'file')} will be read in place"
        if writer.files:
            done += f"; unpacked {counted(writer.files, 'other')}"
    else:
        done = f"unpacked {counted(writer.files, 'file')}, {byte_size(budget.bytes - spent)}"
    if len(parts) > 1:
        done += f", from {len(parts):,} parts"
    if writer.left_out:
        left_out = ", ".join(f"{what}: {count:,}" for what, count in writer.left_out.items())
        done += f"; left out {left_out}"
    say(f"{origin}: {done}")
    if writer.names_read_as:
        say(
            f"{origin}: names were {writer.names_read_as}. "
            "If that is wrong, set the location's `encoding`, or pass --encoding."
        )


def _other_causes(kind: Kind, parts: int) -> str:
    """Of what looks like damage. libarchive fails on some sound RAR archives of old versions."""
    causes = ""
    if parts > 1:
        causes += f" Or it has more parts than the {parts:,} in its folder."
    if kind == "rar":
        causes += " If another program opens it, unpack it with that."
    return causes


def _open(
    file: IO[bytes], parts: Sequence[Path], kind: Kind, budget: Budget, needs_room: bool
) -> Iterable[Entry]:
    """Refuse at once whatever can be known to be too much before unpacking."""
    spend = partial(budget.spend, entries=0)
    if kind == "7z" or kind == "rar":
        return libarchive_entries(file, parts, kind, spend)
    if kind == "tar" and needs_room:
        budget.check_room(sum(part.stat().st_size for part in parts))
    if kind != "zip":
        return tar_entries(file, kind, start=0, may_seek=True)
    volumes = len(parts) if parts[-1].suffix.lower() == ".zip" else 1
    budget.check(declared_entries(file, volumes), 0)
    if volumes > 1:  # zipfile cannot follow offsets from one volume to the next
        file.seek(0)
        return libarchive_entries(file, parts, kind, spend)
    reader = ZipReader(file)
    budget.check(len(reader), reader.unpacked_bytes, needs_room)
    return reader


def _with_inner_tars(entries: Iterable[Entry], outer: str) -> Iterator[tuple[Entry, str | bytes]]:
    """Each entry, with the folder that stands for the inner tar which holds it."""
    for entry in entries:
        name = os.fsdecode(entry.name)
        named_tar = _INNER_TAR.fullmatch(name)
        if not named_tar or entry.content is None:
            yield entry, ""
            continue
        head = cast("io.BufferedReader", entry.content).peek(HEAD_BYTES)[:HEAD_BYTES]
        kind = archive_kind(head)
        if kind is None or kind in ("zip", "7z", "rar"):
            yield entry, ""
            continue
        within = named_tar[1] if isinstance(entry.name, str) else os.fsencode(named_tar[1])
        yield Entry(within, "folder"), ""
        start = entry.span.start if entry.span and not entry.span.is_deflated else None
        may_seek = start is not None and entry.content.seekable()
        with blaming(f"{name} in {outer}"):
            for inner in tar_entries(entry.content, kind, start, may_seek):
                yield inner, within


@contextmanager
def blaming(archive: str, other_causes: str = "") -> Iterator[None]:
    """Word whatever the archive libraries raise as a message about `archive`."""
    try:
        yield
        return
    except ArchiveError as error:
        cause = error
    except (EOFError, tarfile.TarError, *DECOMPRESSION_ERRORS) as error:
        is_cut = isinstance(error, EOFError) or "unexpected end" in str(error)
        cause = TruncationError() if is_cut else DamageError(error)
    except OSError as error:
        # bz2 reports bad data with no errno, and a garbled zip offset makes a seek invalid.
        if error.errno not in (None, errno.EINVAL):
            raise
        cause = DamageError(error)
    hint = other_causes if isinstance(cause, TruncationError | DamageError) else ""
    raise UserError(f"{archive} {cause}{hint}") from None
