"""Whether the process is ours, or that of a program which has called the Python API.

A job or a command may change the settings of Pillow, OpenCV and the like for its whole process.
A guest must not, even for a moment, since the program's other threads go by them too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_GUEST = ContextVar("is_guest", default=False)


def owns_process() -> bool:
    return not _IS_GUEST.get()


@contextmanager
def as_guest() -> Iterator[None]:
    token = _IS_GUEST.set(True)
    try:
        yield
    finally:
        _IS_GUEST.reset(token)
