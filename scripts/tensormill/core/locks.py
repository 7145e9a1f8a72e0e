"""Taking turns: by file locks, which end when their holders die, or else by leases."""

import errno
import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from threading import Event, Thread
from typing import IO, Any, Literal

from tensormill.core.console import say
from tensormill.core.errors import UserError

_ENOTSUPP = 524  # the kernel's own code, which Cray's DVS lets out and Python has no name for
_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, _ENOTSUPP)
EXPIRY_SECONDS = 60.0  # of a lease
_RENEWALS_BEFORE_EXPIRY = 12
_POLL_SECONDS = 0.1


def hold(
    file: IO[Any] | int, shared: bool = False, wait: bool = True
) -> Literal["held", "taken", "unsupported"]:
    """Lock `file` until it is closed. "taken" means by someone else."""
    operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    try:
        fcntl.flock(file, operation)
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


@contextmanager
def leased(path: Path) -> Iterator[None]:
    """Waits until no other process, on any machine, has the lease on `path`.

    A lease is a folder that holds one file, named for its holder. It is taken by renaming a folder
    into its place, which fails while there is a file in it. The holder keeps touching the file, so
    one that stays the same for long is a dead process's.
    """
    lease = path.with_name(f".{path.name}.lease")
    holder = lease / f"{socket.gethostname()}-{os.getpid()}-{os.urandom(4).hex()}"
    ended = Event()
    try:
        if _acquire(holder):
            Thread(target=_renew, args=(holder, ended), daemon=True).start()
        yield
    finally:
        ended.set()
        _release(holder)


def _acquire(holder: Path) -> bool:
    """False where folders cannot be renamed either, as in a mounted bucket."""
    lease = holder.parent
    offer = lease.with_name(f"{lease.name}-{holder.name}")
    while True:
        try:
            offer.mkdir()
            (offer / holder.name).touch()
            offer.rename(lease)
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV, errno.EPERM):
                return False
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        else:
            return True
        finally:
            _release(offer / holder.name)
        _wait_for_end(lease)


def _wait_for_end(lease: Path) -> None:
    """Expiry goes by this machine's clock alone, since the holder's may differ."""
    seen = None
    since = time.monotonic()
    while True:
        time.sleep(_POLL_SECONDS)
        try:
            holder = lease / os.listdir(lease)[0]
            with holder.open("rb") as file:  # opening it makes an NFS client ask the server
                state = holder, os.fstat(file.fileno()).st_mtime_ns
        except PermissionError:
            raise
        except (OSError, IndexError):  # it is gone, which NFS may call a stale handle
            return
        if state != seen:
            seen = state
            since = time.monotonic()
        elif time.monotonic() - since > EXPIRY_SECONDS:
            say(f"{lease} was left by a process that has died, and is taken over.")
            _release(holder)


def _renew(holder: Path, ended: Event) -> None:
    while not ended.wait(EXPIRY_SECONDS / _RENEWALS_BEFORE_EXPIRY):
        with suppress(OSError):
            os.utime(holder)


def _release(holder: Path) -> None:
    """Harmless if the lease has passed on: its new holder's file keeps the folder from going."""
    holder.unlink(missing_ok=True)
    with suppress(OSError):
        holder.parent.rmdir()
