"""Writing many new files, straight to the disk for as long as it keeps up.

Copying gigabytes into the system's cache can cost half as much as computing them, and pushes the
inputs out of it. So a thread writes them past the cache, and waits for the disk in our stead.
Whatever that thread has no time for goes to the cache after all.
"""

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Thread
from typing import NamedTuple, Self

from tensormill.core.atomic import plain_file_opener

DIRECT: int = getattr(os, "O_DIRECT", 0)  # a flag for `os.open`; only Linux has it
_ANEW = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
_BLOCK = 4096  # such writes start and end at multiples of this, in memory and in the file
_MIN_DIRECT_BYTES = 1 << 16
_RING_BYTES = 1 << 24


class _QueuedFile(NamedTuple):
    path: str
    size: int
    blocks: memoryview  # of the ring
    end: int


class BulkWriter:
    """The files are there once its block has ended. It can serve one block after another.

    It replaces what a killed job left, so it is only for unfinished work: see core/ownership.py.
    """

    def __init__(self) -> None:
        self._ring = memoryview(mmap.mmap(-1, _RING_BYTES, mmap.MAP_PRIVATE))  # starts at a page
        # Offsets in the ring, which go on counting when it wraps. The thread moves only the second.
        self._filled = 0
        self._written = 0
        self._waiting: SimpleQueue[_QueuedFile | None] = SimpleQueue()
        self._allowed = bool(DIRECT)
        self._failure: OSError | None = None

    def __enter__(self) -> Self:
        self._written = self._filled
        self._thread = Thread(target=self._write_waiting, daemon=True)  # Ctrl-C may skip the exit
        self._thread.start()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        try:
            with suppress(Empty):
                while file := self._waiting.get_nowait():
                    if kind is None:
                        _write_cached(file.path, file.blocks[: file.size])
        finally:
            self._waiting.put(None)
            self._thread.join()
        if self._failure and kind is None:
            raise self._failure

    def write(self, path: str, data: memoryview) -> None:
        if self._failure:
            raise self._failure
        if self._written == self._filled:  # its start is the likeliest to be in the CPU's cache
            self._filled = self._written = 0
        size = _rounded_up(data.nbytes, _BLOCK)
        start = self._filled
        if start % _RING_BYTES + size > _RING_BYTES:
            start = _rounded_up(start, _RING_BYTES)
        is_ring_full = start + size > self._written + _RING_BYTES
        if not self._allowed or size < _MIN_DIRECT_BYTES or is_ring_full:
            _write_cached(path, data)
            return
        blocks = self._ring[start % _RING_BYTES :][:size]
        blocks[: data.nbytes] = data.cast("B")
        self._filled = start + size
        self._waiting.put(_QueuedFile(path, data.nbytes, blocks, self._filled))

    def _write_waiting(self) -> None:
        while file := self._waiting.get():
            try:
                if not (self._allowed and self._wrote_directly(file)):
                    _write_cached(file.path, file.blocks[: file.size])
            except OSError as error:
                error.filename = file.path
                self._failure = error
            self._written = file.end

    def _wrote_directly(self, file: _QueuedFile) -> bool:
        try:
            descriptor = _direct_opener(file.path, _ANEW)
            try:
                self._allowed = os.write(descriptor, file.blocks) == len(file.blocks)
                if file.size != len(file.blocks):
                    os.ftruncate(descriptor, file.size)
            finally:
                os.close(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
            self._allowed = False
        if not self._allowed:  # by this filesystem, or because it is full
            Path(file.path).unlink(missing_ok=True)
        return self._allowed


def _rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _write_cached(path: str, data: memoryview) -> None:
    try:
        descriptor = plain_file_opener(path, _ANEW)
        try:
            while data.nbytes:  # a disk that is filling up takes a part, and then says why
                data = data.cast("B")[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)
    except OSError as error:
        error.filename = path  # a failed write names no file
        raise


def _direct_opener(path: str, flags: int) -> int:
    return plain_file_opener(path, flags | DIRECT)
