"""Working in parallel, trying again, and giving up together."""

import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from threading import Event
from typing import TypeVar

from tensormill.core.cores import on_one_core
from tensormill.core.phrases import counted
from tensormill.sources.remote.errors import DamagedError, TransientError, UnreachableError, damaged
from tensormill.sources.remote.settings import Storage

T = TypeVar("T")
R = TypeVar("R")
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 20.0
_QUEUED_PER_THREAD = 2
_SMALL_BYTES = 200_000  # hashing and copying this much takes as long as the Python around it


class RetryPolicy:
    """Shared by the threads of one transfer, so that the first failure, or Ctrl-C, ends all."""

    def __init__(self, storage: Storage, server: str) -> None:
        self._storage = storage
        self._server = server
        self._stopped = Event()
        self._failures: list[Exception] = []

    def check(self) -> None:
        if self._stopped.is_set():
            raise CancelledError

    def retrying(
        self, attempt: Callable[[], T], address: str, position: Callable[[], int] = lambda: 0
    ) -> T:
        """A try that has moved `position` on starts the count anew."""
        failures = 0
        while True:
            self.check()
            before = position()
            try:
                return attempt()
            except TransientError as error:
                failures = 1 if position() > before else failures + 1
                if failures > self._storage.retries:
                    raise self._given_up(address, error, failures) from None
            wait = min(_FIRST_WAIT * 2 ** (failures - 1), _LONGEST_WAIT)
            self._stopped.wait(wait * random.uniform(0.75, 1.25))

    @contextmanager
    def in_parallel(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[Iterator[R]]:
        """Yield the results, in order. The work never runs far ahead of whoever takes them."""
        with ThreadPoolExecutor(self._storage.connections) as pool:
            try:
                yield self._results(pool, work, items)
            except BaseException as error:
                self._stopped.set()
                if isinstance(error, CancelledError) and self._failures:
                    raise self._failures[0] from None
                raise

    def for_each(self, work: Callable[[T], object], items: Sequence[T], size: int) -> None:
        """In no order, so that a slow one holds up no other. `size` is their bytes in all."""
        waiting = deque(items)

        def work_through(_: int) -> None:
            while True:
                try:
                    item = waiting.popleft()
                except IndexError:
                    return
                self.check()
                work(item)

        lanes = range(min(self._storage.connections, len(items)))
        is_mostly_python = size < _SMALL_BYTES * len(items)
        with (
            on_one_core() if is_mostly_python else nullcontext(),
            self.in_parallel(work_through, lanes) as ends,
        ):
            list(ends)

    def _results(
        self, pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[R]:
        waiting: deque[Future[R]] = deque()
        for item in items:
            waiting.append(pool.submit(self._guarded, work, item))
            if len(waiting) >= self._storage.connections * _QUEUED_PER_THREAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()

    def _guarded(self, work: Callable[[T], R], item: T) -> R:
        self.check()
        try:
            return work(item)
        except Exception as error:
            self._failures.append(error)
            self._stopped.set()
            raise

    def _given_up(self, address: str, error: TransientError, tries: int) -> Exception:
        if isinstance(error, DamagedError):
            return damaged(address, error)
        return UnreachableError(
            f"{address}: {self._server} cannot be reached ({error}; "
            f"{counted(tries, 'try', 'tries')}). {UnreachableError.REMEDY}"
        )
