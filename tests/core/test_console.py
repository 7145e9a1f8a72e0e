import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tensormill.core import console, progress
from tensormill.core.errors import UserError


@pytest.fixture(autouse=True)
def _no_log_afterwards(monkeypatch):
    monkeypatch.setattr(console, "_log", None)
    monkeypatch.setattr(console, "_log_only", None)


def test_a_long_list_is_whole_in_the_log_and_cut_on_the_terminal(capfd):
    console.copy_to(Path("job.log"))
    with pytest.raises(SystemExit), console.reporting_errors():
        raise UserError("bad:", [f"item {number}" for number in range(60)])
    assert capfd.readouterr().err.endswith("  item 49\n  and 10 more, all listed in job.log\n")
    assert Path("job.log").read_text().endswith("  item 59\n")


def test_names_cannot_drive_the_terminal(capfd):
    console.say("a\x1b[2J\n图.jpg")
    assert capfd.readouterr().err == "a\\x1b[2J\\n图.jpg\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs Linux's /dev/full")
def test_a_full_disk_is_one_line():
    code = (
        "from tensormill.core.console import reporting_errors\n"
        "with reporting_errors(): open('/dev/full', 'wb', 0).write(b'x')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert (
        done.stderr
        == "error: No space left on device. Free some space, or work on a larger disk.\n"
    )


def test_progress_speaks_every_few_seconds(capfd, monkeypatch):
    clock = iter([0, 1, 5, 6])
    monkeypatch.setattr(progress, "monotonic", lambda: next(clock))
    task = progress.Progress("val", "images", 3000)
    for _ in range(3):
        task.advance(500)
    assert capfd.readouterr().err == "val: 1,000 of 3,000 images, 200/s, 10 s left\n"


@pytest.mark.parametrize("total", [None, 10, 10**9])
def test_progress_is_told_from_other_messages(capfd, monkeypatch, total):
    monkeypatch.setattr(progress, "monotonic", iter([0, 5]).__next__)
    progress.Progress("unpack a: b.zip", "tensors checked again", total).advance(6000)
    assert progress.is_progress(capfd.readouterr().err.strip())
    assert not progress.is_progress("a.zip: unpacked 3 files, 2.0 kB")


@pytest.mark.parametrize(("log_only", "shown"), [("everything", ""), ("errors", "begun\n")])
def test_what_waits_for_the_summary_is_in_the_log_alone(capfd, log_only, shown):
    console.copy_to(Path("job.log"), log_only)
    console.say("begun")
    with pytest.raises(SystemExit), console.reporting_errors():
        raise UserError("bad")
    assert (capfd.readouterr().err, Path("job.log").read_text()) == (shown, "begun\nerror: bad\n")


def test_an_error_that_the_log_cannot_take_is_shown(capfd):
    console.copy_to(Path("logs/job.log"), "everything")
    shutil.rmtree("logs")
    with pytest.raises(SystemExit), console.reporting_errors():
        raise UserError("bad")
    assert capfd.readouterr().err == "error: bad\n"
