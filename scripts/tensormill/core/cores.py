"""The cores that this process may use, and its worker processes."""

import ctypes
import multiprocessing
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def on_one_core() -> Iterator[None]:
    """Keep this thread, and those that it starts, on the core that it is on. Only Linux can.

    For threads that mostly run Python. They take turns anyway, and a turn that is handed to
    another core costs nearly as much as the work done in it.
    """
    with ExitStack() as stack:
        with suppress(OSError, AttributeError, ValueError):
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, {ctypes.CDLL(None).sched_getcpu()})
            stack.callback(os.sched_setaffinity, 0, allowed)
        yield


def die_with_parent() -> None:
    """For a pool's initializer. An orphan would wait for ever, holding its parent's locks."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
