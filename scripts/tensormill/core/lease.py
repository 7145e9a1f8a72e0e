"""Taking turns on a filesystem that has no locks.

A lease is a folder that holds one file, named for its holder. It is taken by renaming a folder
into its place, which fails while there is a file in it. The holder keeps touching the file, so
one that stays the same for long is a dead process's.
"""

import errno
import os
import socket
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event, Thread

from tensormill.core.console import say

EXPIRY_SECONDS = 60.0
_RENEWALS_BEFORE_EXPIRY = 12
_POLL_SECONDS = 0.1


@contextmanager
def leased(path: Path) -> Iterator[None]:
    """Waits until no other process, on any machine, has the lease on `path`."""
    lease = path.with_name(f".{path.name}.lease")
    holder = lease / f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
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
    seen, since = None, time.monotonic()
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
            seen, since = state, time.monotonic()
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
