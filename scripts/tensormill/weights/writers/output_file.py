"""A large binary output that takes its name only once whole, and is hashed as it grows."""

import hashlib
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tensormill.core.atomic import partial_path, plain_file_opener

_STEP = 1 << 23
_READ_BYTES = 1 << 20


class OutputFile:
    """A second thread reads back what is final, so writers may seek and patch until then."""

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
        if self.file.tell() - self._settled >= _STEP:
            self._hash_to(self.file.tell())

    def finish(self) -> str:
        """Return its SHA-256, if it is hashed. As with tensors, the disk is not waited for."""
        self._hash_to(self.file.seek(0, os.SEEK_END))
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
        for place in range(start, end, _READ_BYTES):
            self._digest.update(os.pread(self.file.fileno(), min(_READ_BYTES, end - place), place))
