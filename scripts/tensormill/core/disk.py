"""Refusing work that the disk has no room for."""

import shutil
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size


def require_room(folder: Path, size: int, task: str) -> int:
    """Return the free bytes on the disk of `folder`, which must be at least `size`."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"{task} needs {byte_size(size)} more, but the disk of {folder} has only "
            f"{byte_size(free)} free. Free some space, or work on a larger disk."
        )
    return free
