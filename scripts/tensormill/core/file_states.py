"""Telling that a file has not changed, without reading it.

No program can set a file's change time, so it gives away even an edit that restores the size and
the modification time.
"""

import hashlib
import os
from contextlib import ExitStack, suppress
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


class StateSum:
    """One digest for many files' names and states. A sum needs no sorting, and so no list."""

    def __init__(self) -> None:
        self._total = 0

    def add(self, name: str, state: str) -> None:
        text = f"{name}\0{state}".encode(errors="surrogateescape")
        self._total += int.from_bytes(hashlib.blake2s(text).digest())

    def add_exact(self, name: str, exact: str | None) -> None:
        self.add(name, (exact or "").rpartition(" ")[0])

    def __str__(self) -> str:
        return f"{self._total:x}"


def state_of_files(folder: Path, suffix: str) -> str:
    """The `StateSum` of the files that end in `suffix`, in `folder` and its subfolders."""
    total = StateSum()
    prefixes = [""]
    for prefix in prefixes:
        with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
            # By a descriptor, or the system would look the whole path up for every file.
            descriptor = os.open(folder / prefix, os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            for entry in stack.enter_context(os.scandir(descriptor)):
                name = entry.name
                if entry.is_dir(follow_symlinks=False):
                    prefixes.append(f"{prefix}{name}/")
                elif name.endswith(suffix) and name[0] != ".":
                    total.add(prefix + name, state_of(entry.stat(follow_symlinks=False)))
    return str(total)
