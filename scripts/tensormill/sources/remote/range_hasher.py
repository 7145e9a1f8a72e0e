"""Hashing large files as they arrive. They are read back, so an earlier run's ranges count too."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tensormill.core.cores import usable_cores
from tensormill.sources.remote.checksums import MIB, Hasher, PartsHasher

_MOST_THREADS = 4
_MOST_WAITING = 16  # or what is read back might have left the system's cache


class RangeHasher:
    """One digest takes its bytes in order, but the parts of an ETag each have their own."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1) for _ in range(min(usable_cores(), _MOST_THREADS))]
        self._waiting: deque[Future[None]] = deque()

    def add(self, path: Path, span: range, hasher: Hasher) -> None:
        """Give a file's ranges in order."""
        pieces = hasher.pieces(span) if isinstance(hasher, PartsHasher) else [(0, span, hasher)]
        for part, piece, its_hasher in pieces:
            thread = self._threads[part % len(self._threads)]
            self._waiting.append(thread.submit(_hash, path, piece, its_hasher))
            self.wait(_MOST_WAITING)

    def wait(self, but_for: int = 0) -> None:
        while len(self._waiting) > but_for:
            self._waiting.popleft().result()

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(cancel_futures=True)


def _hash(path: Path, span: range, hasher: Hasher) -> None:
    buffer = memoryview(bytearray(MIB))
    with path.open("rb", buffering=0) as file:
        file.seek(span.start)
        for start in range(span.start, span.stop, MIB):
            hasher.update(buffer[: file.readinto(buffer[: span.stop - start])])
