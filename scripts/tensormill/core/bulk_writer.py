"""Writing many new files, straight to the disk for as long as it keeps up.

Copying gigabytes into the system's cache can cost half as much as computing them, and pushes the
inputs out of it. But a slow disk is better not waited for, so once waiting shows, the cache
is used.
"""

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path
from time import monotonic, process_time

from tensormill.core.atomic import plain_file_opener

_BLOCK = 4096
_DIRECT_SIZES = range(1 << 16, 1 << 25)
_DIRECT = getattr(os, "O_DIRECT", 0)
_FILES_IN_A_TRIAL = 32
_MOST_WAITING = 0.4  # as a share of all the time


class BulkWriter:
    def __init__(self) -> None:
        self._buffer = mmap.mmap(-1, _BLOCK)  # aligned, as disks need
        self._allowed = bool(_DIRECT)
        self._cached_left, self._next_pause = 0, _FILES_IN_A_TRIAL
        self._tried, self._trial_start = 0, _clocks()

    def write(self, path: str, data: memoryview) -> None:
        try:
            if self._cached_left:
                self._cached_left -= 1
            elif (
                self._allowed and data.nbytes in _DIRECT_SIZES and self._wrote_directly(path, data)
            ):
                return
            with open(path, "xb", opener=plain_file_opener) as file:
                file.write(data)
        except OSError as error:
            error.filename = path  # a failed write names no file
            raise

    def _wrote_directly(self, path: str, data: memoryview) -> bool:
        size = data.nbytes
        padded = size + -size % _BLOCK
        if len(self._buffer) < padded:
            self._buffer = mmap.mmap(-1, padded)
        self._buffer[:size] = data.cast("B")
        if not self._tried:
            self._trial_start = _clocks()
        try:
            with open(path, "xb", buffering=0, opener=_direct_opener) as file:
                self._allowed = file.write(memoryview(self._buffer)[:padded]) == padded
                if size != padded:
                    file.truncate(size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise
            self._allowed = False
        if not self._allowed:  # by this filesystem, or because it is full
            Path(path).unlink(missing_ok=True)
        self._judge()
        return self._allowed

    def _judge(self) -> None:
        """After each slow trial in a row, the pause before the next is four times as long."""
        self._tried = (self._tried + 1) % _FILES_IN_A_TRIAL
        if self._tried:
            return
        passed, busy = (now - then for now, then in zip(_clocks(), self._trial_start, strict=True))
        if passed - busy > _MOST_WAITING * passed:
            self._cached_left, self._next_pause = self._next_pause, 4 * self._next_pause
        else:
            self._next_pause = _FILES_IN_A_TRIAL


def _clocks() -> tuple[float, float]:
    """The time, and how long we have run or queued for a core. The rest went in waiting."""
    with suppress(OSError, ValueError):
        running, queued, _ = Path("/proc/thread-self/schedstat").read_text().split()
        return monotonic(), (int(running) + int(queued)) / 1e9
    return monotonic(), process_time()


def _direct_opener(path: str, flags: int) -> int:
    return plain_file_opener(path, flags | _DIRECT)
