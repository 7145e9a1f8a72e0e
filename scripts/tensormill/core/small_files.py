"""Reading files by the thousand, with little waiting and few system calls."""

import os
from contextlib import suppress

_MOST_READ_AHEAD = 1 << 22


def will_read(path: str) -> None:
    """Have the system fetch it from the disk meanwhile. Only Linux takes the hint."""
    with suppress(OSError, AttributeError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may be a pipe
        try:
            os.posix_fadvise(descriptor, 0, _MOST_READ_AHEAD, os.POSIX_FADV_WILLNEED)
        finally:
            os.close(descriptor)


def read_whole(path: str, size: int) -> bytes:
    """`size` is what `stat` gave. A file that has grown since is read only that far."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        data = os.read(descriptor, size)
        while len(data) < size and (more := os.read(descriptor, size - len(data))):
            data += more
        return data
    finally:
        os.close(descriptor)
