import subprocess
import sys
from pathlib import Path

import pytest

from tensormill.core import console, progress
from tensormill.core.errors import UserError


@pytest.fixture(autouse=True)
def _no_log_afterwards(monkeypatch):
    monkeypatch.setattr(console, "_log", None)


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
