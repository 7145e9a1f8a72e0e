"""Telling that a file has not changed, without reading it.

No program can set a file's change time, so it gives away even an edit that restores the size and
the modification time.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path


def state_of(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def exact_state_of(status: os.stat_result) -> str:
    """Also tells apart two files written in one tick of the clock. Some mounts renumber files, so
    use it only where a false alarm is cheap."""
    return f"{state_of(status)} {status.st_ino}"


def exact_state(path: str) -> str | None:
    try:
        return exact_state_of(os.stat(path))
    except OSError:
        return None


def state_of_files(folder: Path, suffix: str) -> str:
    """One digest for the names and states of the files in `folder` that end in `suffix`."""
    total = 0  # a sum needs no sorting, and so no list
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(suffix) and not entry.name.startswith("."):
                text = f"{entry.name}\0{state_of(entry.stat(follow_symlinks=False))}"
                total += int.from_bytes(hashlib.blake2s(os.fsencode(text)).digest())
    return f"{total:x}"
