"""File locks, which the system lets go of when their holders die, however they die."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from tensormill.core.errors import UserError

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # as on some cluster filesystems


def hold(
    file: IO[Any] | int, shared: bool = False, wait: bool = True
) -> Literal["held", "taken", "unsupported"]:
    """Lock `file` until it is closed. "taken" means by someone else."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB * (not wait))
    except BlockingIOError:
        return "taken"
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return "unsupported"
    return "held"


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """If another holds it, this waits its turn, or else raises a UserError with `refusal`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        if hold(file, wait=not refusal) == "taken" and refusal:
            raise UserError(refusal)
        yield
