"""One run at a time in a directory.

Snakemake's own lock, in files or in a database, outlives a killed run. Ours is held through the
system, by the run and by each of its jobs, so a later run can tell a live one from a dead one.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.locks import hold

_LOCK = Path(".snakemake", "tensormill.lock")
_SNAKEMAKES_LOCKS = _LOCK.with_name("locks")
# Names the host of a run that has its lock in the database. A command that does not use the
# database cannot clear that, so this stays until one comes that does.
_IN_DATABASE = _LOCK.with_name("tensormill.db-run")
_FOR_JOBS = "TENSORMILL_RUN_LOCK"


@contextmanager
def sole_run(database: Any = None) -> Iterator[None]:
    """Refuses while another run is alive, and clears the lock of one that is known to be dead.

    `database` is Snakemake's persistence, under `--persistence-backend db`.
    """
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
        dead_on = socket.gethostname() if answer == "held" else None
        if host == dead_on:
            for lock in _SNAKEMAKES_LOCKS.glob("*.lock"):
                lock.unlink()
        elif host and any(_SNAKEMAKES_LOCKS.iterdir()):
            raise _locked_by(host, "--unlock")
        with _in_database(database, dead_on) if database else nullcontext():
            if host == dead_on:
                say(
                    "The last run here was killed. "
                    "Its lock is cleared, and its finished work is kept."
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


@contextmanager
def _in_database(database: Any, dead_on: str | None) -> Iterator[None]:
    with _IN_DATABASE.open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        host = file.read()
        if host == dead_on:
            database.cleanup_locks()
        # Its public `locked` needs the jobs, which are not yet known.
        elif host and any(database._read_locks()):
            raise _locked_by(host, "--unlock --persistence-backend db")
        _sign(file, socket.gethostname())
        try:
            yield
        finally:
            _sign(file, "")


def _locked_by(host: str, flags: str) -> UserError:
    return UserError(
        f"{Path.cwd()} is locked by a run on {host}. If that has ended, run the workflow "
        f"once with {flags}."
    )


def _sign(file: IO[str], text: str) -> None:
    file.truncate(0)
    file.write(text)
    file.flush()
