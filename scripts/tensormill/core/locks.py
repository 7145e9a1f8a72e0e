"""File locks, which the system lets go of when their holders die, however they die."""

import errno
import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, Literal

from tensormill.core.errors import UserError
from tensormill.core.lease import leased

_ENOTSUPP = 524  # the kernel's own code, which Cray's DVS lets out and Python has no name for
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, _ENOTSUPP)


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
    """If another holds it, this waits its turn, or else raises a UserError with `refusal`.

    Some cluster filesystems have no locks. Those who wait then take turns by a lease. Nobody is
    refused there, since a lease does not show at once whether its holder is alive.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        answer = hold(file, wait=not refusal)
        if answer == "taken" and refusal:
            raise UserError(refusal)
        with leased(path) if answer == "unsupported" and not refusal else nullcontext():
            yield
