"""Memory that can go straight to a disk, past the system's cache."""

import mmap
import os
from contextlib import suppress
from ctypes import addressof, c_char

DIRECT: int = getattr(os, "O_DIRECT", 0)  # a flag for `os.open`; only Linux has it
_BLOCK = 4096  # such writes start and end at multiples of this, in memory and in the file
_HUGE_PAGE = 1 << 21


def disk_memory(size: int) -> memoryview:
    """In huge pages where the system has them. A write from those reaches the disk in one piece
    and not in hundreds, which on a virtual disk takes a third of the time."""
    memory = mmap.mmap(-1, size + 2 * _HUGE_PAGE, mmap.MAP_PRIVATE)
    with suppress(OSError, AttributeError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)[-addressof(c_char.from_buffer(memory)) % _HUGE_PAGE :][:size]


def in_blocks(size: int) -> int:
    return size + -size % _BLOCK
