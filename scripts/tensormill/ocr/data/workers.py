"""Checking chunks of lines on every core, in order and in bounded memory."""

import gc
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from types import TracebackType
from typing import Self, TypeVar

from tensormill.core.cores import die_with_parent
from tensormill.core.errors import UserError

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    def __init__(self, count: int) -> None:
        self._most_waiting = 3 * count
        self._pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _prepare)

    def __enter__(self) -> Self:
        self._pool.submit(int).result()  # forks now, while no database is open
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._pool.shutdown(cancel_futures=True)
        if isinstance(error, BrokenProcessPool):
            raise UserError(
                "a process died while it decoded images, perhaps for lack of memory. "
                "Look for an image of huge dimensions, or use fewer cores."
            ) from None

    def map(self, check: Callable[[T], R], chunks: Iterable[T]) -> Iterator[R]:
        waiting: deque[Future[R]] = deque()
        for chunk in chunks:
            waiting.append(self._pool.submit(check, chunk))
            if len(waiting) > self._most_waiting:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


def _prepare() -> None:
    gc.freeze()  # or each collection would walk, and so copy, all that the parent had
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # libjpeg and libpng grumble at every odd file
    die_with_parent()
