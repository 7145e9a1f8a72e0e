"""Working in parallel: trying again, giving up together, and showing progress."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event, Lock
from time import monotonic
from typing import TypeVar

from tensormill.core.console import say
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.sources.remote import errors
from tensormill.sources.remote.settings import Storage

T = TypeVar("T")
R = TypeVar("R")
_FIRST_WAIT = 0.5
_LONGEST_WAIT = 20.0
_LONGEST_ASKED_WAIT = 600.0  # Hugging Face counts requests over five minutes
_QUEUED_PER_THREAD = 2


class RetryPolicy:
    """Shared by the threads of one transfer, so that the first failure, or Ctrl-C, ends all."""

    def __init__(self, storage: Storage, server: str) -> None:
        self._storage = storage
        self._server = server
        self._stopped = Event()
        self._failures: list[Exception] = []
        self._paused_until = 0.0

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def retrying(
        self, attempt: Callable[[], T], address: str, position: Callable[[], int] = lambda: 0
    ) -> T:
        """A try that has moved `position` on starts the count anew."""
        failures = 0
        wait = 0.0
        while True:
            self._stopped.wait(max(wait, self._paused_until - monotonic()))
            self.check()
            before = position()
            try:
                return attempt()
            except errors.TransientError as error:
                failures = 1 if position() > before else failures + 1
                if failures > self._storage.retries or error.wait > _LONGEST_ASKED_WAIT:
                    raise self._given_up(address, error, failures) from None
                if error.wait and self._paused_until < monotonic():
                    say(f"{address}: waiting {error.wait:.0f} s, as the server asks")
                self._paused_until = max(self._paused_until, monotonic() + error.wait)
            wait = min(_FIRST_WAIT * 2 ** (failures - 1), _LONGEST_WAIT)
            wait *= random.uniform(0.75, 1.25)

    @contextmanager
    def in_parallel(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[Iterator[R]]:
        """Yield the results, in order. The work never runs far ahead of whoever takes them."""

        def guarded(item: T) -> R:
            self.check()
            try:
                return work(item)
            except Exception as error:
                self._failures.append(error)
                self._stopped.set()
                raise

        def results() -> Iterator[R]:
            waiting: deque[Future[R]] = deque()
            for item in items:
                waiting.append(pool.submit(guarded, item))
                if len(waiting) >= self._storage.connections * _QUEUED_PER_THREAD:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)

        with ThreadPoolExecutor(self._storage.connections) as pool:
            try:
                yield results()
            except BaseException as error:
                self._stopped.set()
                if isinstance(error, CancelledError) and self._failures:
                    raise self._failures[0] from None
                raise

    def for_each(self, work: Callable[[T], object], items: Sequence[T]) -> None:
        """In no order, so that a slow one holds up no other."""
        waiting = iter(items)  # a list's iterator may be shared between threads

        def work_through(_: int) -> None:
            for item in waiting:
                self.check()
                work(item)

        with self.in_parallel(work_through, range(self._storage.connections)) as ends:
            list(ends)

    def _given_up(self, address: str, error: errors.TransientError, tries: int) -> Exception:
        if isinstance(error, errors.DamagedError):
            return errors.damaged(address, error)
        state = "cannot be reached"
        remedy = "Check that address and the network"
        if error.wait or isinstance(error, errors.ThrottledError):
            state = "is limiting requests"
            remedy = f"Wait {error.wait:,.0f} s" if error.wait else "Lower storage.connections"
        return errors.UnreachableError(
            f"{address}: {self._server} {state} ({error}; {counted(tries, 'try', 'tries')}). "
            f"{remedy}, then run again: what was copied is kept."
        )


class Meter:
    """Progress in bytes, which many threads report."""

    def __init__(self, task: str, total: int) -> None:
        """`total` is 0 where it is not known."""
        in_megabytes = total >= 10**9 or not total
        unit = "MB" if in_megabytes else "kB"
        self._step = 10**6 if in_megabytes else 10**3
        self._progress = Progress(task, unit, total // self._step or None)
        self._lock = Lock()
        self.bytes = 0

    def add(self, size: int) -> None:
        with self._lock:
            steps = (self.bytes + size) // self._step - self.bytes // self._step
            self.bytes += size
            self._progress.advance(steps)
