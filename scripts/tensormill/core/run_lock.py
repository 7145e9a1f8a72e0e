"""One run at a time in a directory.

Snakemake's own lock is a file that outlives a killed run. Ours is held through the system, by the
run and by each of its jobs, so a later run can tell a live one from a dead one.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.locks import hold

_LOCK = Path(".snakemake", "tensormill.lock")
_SNAKEMAKES_LOCKS = _LOCK.with_name("locks")
_FOR_JOBS = "TENSORMILL_RUN_LOCK"


@contextmanager
def sole_run() -> Iterator[None]:
    """Refuses while another run is alive, and clears the lock of one that is known to be dead."""
    _SNAKEMAKES_LOCKS.mkdir(parents=True, exist_ok=True)  # a run that has just ended removes it
    with _LOCK.open("a+", encoding="utf-8", errors="replace") as file:
        answer = hold(file, wait=False)
        file.seek(0)
        host, _, process = file.read().partition(" ")
        if answer == "taken":
            who = f" (started as process {process} on {host})" if process else ""
            raise UserError(
                f"another run, or a job that it left, is working in {Path.cwd()}{who}. "
                "Wait for it to end, or stop it."
            )
        # Some cluster filesystems keep each machine's locks apart, hence the host.
        if answer == "held" and host == socket.gethostname():
            say("The last run here was killed. Its lock is cleared, and its finished work is kept.")
            for lock in _SNAKEMAKES_LOCKS.glob("*.lock"):
                lock.unlink()
        elif host and any(_SNAKEMAKES_LOCKS.iterdir()):
            raise UserError(
                f"{Path.cwd()} is locked by a run on {host}. If that has ended, run the workflow "
                "once with --unlock."
            )
        _sign(file, f"{socket.gethostname()} {os.getpid()}")
        hold(file, shared=True)
        os.environ[_FOR_JOBS] = str(_LOCK.absolute())
        try:
            yield
        finally:
            _sign(file, "")


@contextmanager
def part_of_run() -> Iterator[None]:
    """For a job: the directory stays taken even if only the run that started it is killed."""
    with ExitStack() as stack:
        with suppress(KeyError, OSError):  # a cluster's node may not see it
            hold(stack.enter_context(open(os.environ[_FOR_JOBS], "rb")), shared=True, wait=False)
        yield


def _sign(file: IO[str], text: str) -> None:
    file.truncate(0)
    file.write(text)
    file.flush()
