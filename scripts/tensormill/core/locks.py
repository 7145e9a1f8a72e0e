"""File locks, which the system lets go of when their holders die, however they die."""

import errno
import fcntl
from typing import IO, Any

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some cluster filesystems


def hold(file: IO[Any], shared: bool = False, wait: bool = True) -> bool:
    """Lock `file` until it is closed. False if another holds it, or if the disk has no locks."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait))
    except OSError as error:
        if isinstance(error, BlockingIOError) or error.errno in _UNSUPPORTED:
            return False
        raise
    return True
