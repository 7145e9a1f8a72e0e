"""Taking turns where the filesystem has no locks."""

import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.files import write_tree
from tensormill.core import locks
from tensormill.core.errors import UserError
from tensormill.core.locks import locked
from tensormill.core.run_lock import sole_run

LOCK = Path("lock")


def failing(code):
    def call(*_):
        raise OSError(code, os.strerror(code))

    return call


@pytest.fixture(autouse=True)
def _on_crays_dvs(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(524))
    monkeypatch.setattr(locks, "_POLL_SECONDS", 0.005)


def count_together(workers, seconds=0.01):
    """Each reads a number, waits, and writes the next, so without turns some are lost."""

    def add_one(_):
        with locked(LOCK):
            count = int(LOCK.read_text() or 0)
            time.sleep(seconds)
            LOCK.write_text(str(count + 1))

    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(add_one, range(workers)))
    assert os.listdir() == ["lock"]
    return int(LOCK.read_text())


@pytest.mark.parametrize("code", [524, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_holders_take_turns(monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", failing(code))
    assert count_together(12) == 12


def test_a_dead_holders_lease_is_taken_over_by_one_at_a_time(monkeypatch, capfd):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1.5)
    write_tree(".lock.lease", {"node7-123-0a1b2c3d": b""})
    assert count_together(8) == 8
    assert "a process that has died" in capfd.readouterr().err


def test_a_live_holder_keeps_its_lease_past_the_expiry(monkeypatch, capfd):
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1.5)
    assert count_together(2, seconds=2) == 2
    assert capfd.readouterr().err == ""


def test_a_failure_gives_the_lease_back():
    with pytest.raises(ZeroDivisionError), locked(LOCK):
        _ = 1 / 0
    assert os.listdir() == ["lock"]


def test_work_goes_on_where_folders_cannot_be_renamed_either(monkeypatch):
    monkeypatch.setattr(Path, "rename", failing(errno.ENOSYS))
    assert count_together(1) == 1


def test_another_error_is_not_taken_for_a_lack_of_locks(monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(errno.EIO))
    with pytest.raises(OSError, match="Input/output"), locked(LOCK):
        pass


def test_without_locks_a_run_is_never_taken_for_dead():
    with sole_run():
        write_tree(".snakemake/locks", {"0.output.lock": b"results\n"})
        with pytest.raises(UserError, match="--unlock"), sole_run():
            pass
