"""Progress in bytes, which many threads report."""

from threading import Lock

from tensormill.core.progress import Progress

_UNITS = (("MB", 10**6), ("kB", 10**3))


class Meter:
    def __init__(self, task: str, total: int) -> None:
        unit, self._step = _UNITS[0] if total >= 10**9 or not total else _UNITS[1]
        self._progress = Progress(task, unit, total // self._step or None)
        self._lock = Lock()
        self.bytes = 0

    def add(self, size: int) -> None:
        with self._lock:
            steps = (self.bytes + size) // self._step - self.bytes // self._step
            self.bytes += size
            self._progress.advance(steps)
