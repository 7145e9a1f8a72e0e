"""The disk: whether it has room, waiting for it to store files, and asking it to read ahead."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size

_MAX_READ_AHEAD = 1 << 21
_MAX_SINGLE_FLUSHES = 100  # each waits for the journal, so more are quicker all at once


def require_room(folder: Path, size: int, task: str) -> int:
    """Return the free bytes on the disk of `folder`, which must be at least `size`."""
    free = shutil.disk_usage(folder).free
    if size > free:
        raise UserError(
            f"{task} needs {byte_size(size)} more, but the disk of {folder} has only "
            f"{byte_size(free)} free. Free some space, or work on a larger disk."
        )
    return free


def flush(path: Path) -> None:
    """Wait until a file's bytes, or a folder's list of names, would survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot flush a folder
            raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        os.close(descriptor)


def flush_tree(folder: Path) -> None:
    """Flush a folder, and all the files and folders below it. Links are not followed."""
    paths: list[Path] = []
    for parent, _, names in os.walk(folder):
        if len(paths) + len(names) > _MAX_SINGLE_FLUSHES:
            flush_filesystem(folder)
            return
        files = [Path(parent, name) for name in names]
        paths += [file for file in files if file.is_file() and not file.is_symlink()]
        paths.append(Path(parent))
    for path in paths:
        flush(path)


def flush_filesystem(folder: Path) -> None:
    """Flush all that anyone has written to the filesystem that holds `folder`."""
    import ctypes  # slow to load, and few jobs need it

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), str(folder))
    finally:
        os.close(descriptor)


def is_blank(path: Path) -> bool:
    """Whether a file is empty or all zeros, as a power cut leaves one that was not flushed."""
    with path.open("rb") as file:
        while block := file.read(1 << 16):
            if block.strip(b"\0"):
                return False
    return True


def read_ahead(descriptor: int, start: int, length: int = _MAX_READ_AHEAD) -> None:
    """Ask for a part of a file to be cached, without waiting for it."""
    with suppress(AttributeError, OSError):  # macOS has no such call, and it is only advice
        os.posix_fadvise(descriptor, start, min(length, _MAX_READ_AHEAD), os.POSIX_FADV_WILLNEED)
