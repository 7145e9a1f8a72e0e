"""What the writers of all formats share: their interface, and the file that they write to."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensormill.core.atomic import partial_path, plain_file_opener
from tensormill.core.disk import flush
from tensormill.weights.tensor import EXTENDED_FLOATS, Array, LazyTensor

_MIN_HASHED_BYTES = 1 << 23
_READ_BYTES = 1 << 20


class OutputFile:
    """A large file that takes its name only once it is on the disk, and is hashed as it grows.

    A second thread reads back what is final, so writers may seek and patch until then.
    """

    def __init__(self, path: Path, hashed: bool) -> None:
        self.path = path
        self._hashed = hashed
        self._partial = partial_path(path)
        self._partial.unlink(missing_ok=True)
        self.file = open(self._partial, "x+b", opener=plain_file_opener)  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._settled = 0
        self._thread = ThreadPoolExecutor(1)
        self._tasks: list[Future[None]] = []

    def settle(self) -> None:
        """Promise that nothing before the present position will change."""
        if self.file.tell() - self._settled >= _MIN_HASHED_BYTES:
            self._hash_to(self.file.tell())

    def finish(self) -> str:
        """Wait for the disk to store it. Return its SHA-256, if it is hashed."""
        self._hash_to(self.file.seek(0, os.SEEK_END))
        flush(self._partial)  # while the other thread hashes its end
        for task in self._tasks:
            task.result()
        self.file.close()  # a network disk may report a failed write only now
        return self._digest.hexdigest() if self._hashed else ""

    def publish(self) -> None:
        self._partial.replace(self.path)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._partial.unlink(missing_ok=True)
        with suppress(OSError):  # only an abandoned file has anything left to flush
            self.file.close()

    def _hash_to(self, end: int) -> None:
        self.file.flush()
        if self._hashed:
            self._tasks.append(self._thread.submit(self._hash, self._settled, end))
        self._settled = end

    def _hash(self, start: int, end: int) -> None:
        for position in range(start, end, _READ_BYTES):
            self._digest.update(
                os.pread(self.file.fileno(), min(_READ_BYTES, end - position), position)
            )


class Writer(ABC):
    """Gets `begin`, a `write` for each block and `end` for each tensor in turn, then `finish`."""

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        self._output = output
        self._file = output.file

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        """The type that this format keeps such values in, if it can."""
        return "float32" if dtype in EXTENDED_FLOATS else dtype

    @abstractmethod
    def begin(self, tensor: LazyTensor) -> None: ...

    @abstractmethod
    def write(self, block: Array) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Let go of whatever is open, finished or not."""


def in_type(block: Array, dtype: np.dtype[np.generic]) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN stays a NaN
        return block.astype(dtype, copy=False)
