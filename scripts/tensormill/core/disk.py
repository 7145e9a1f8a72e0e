"""The disk: refusing work that it has no room for, and asking it to read ahead."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size

_MOST_READ_AHEAD = 1 << 21


def require_room(folder: Path, size: int, task: str) -> int:
    """Return the free bytes on the disk of `folder`, which must be at least `size`."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"{task} needs {byte_size(size)} more, but the disk of {folder} has only "
            f"{byte_size(free)} free. Free some space, or work on a larger disk."
        )
    return free


def read_ahead(descriptor: int, start: int, length: int = _MOST_READ_AHEAD) -> None:
    """Ask for a part of a file to be cached, without waiting for it."""
    with suppress(AttributeError, OSError):  # macOS has no such call, and it is only advice
        os.posix_fadvise(descriptor, start, min(length, _MOST_READ_AHEAD), os.POSIX_FADV_WILLNEED)
