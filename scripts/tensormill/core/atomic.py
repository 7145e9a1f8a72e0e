"""Writing files so that they appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

# Device runners refuse files and folders that group or others may write, whatever the umask.
FILE_MODE = 0o644
FOLDER_MODE = 0o755
PARTIAL_SUFFIX = ".partial"


def plain_file_opener(path: str, flags: int) -> int:
    """An `opener` for `open` that gives a new file no more than FILE_MODE."""
    return os.open(path, flags, FILE_MODE)


def narrow_mode(folder: Path) -> None:
    """Take away write access for group and others, from a folder that is ours to change."""
    with suppress(PermissionError):
        folder.chmod(folder.stat().st_mode & 0o7000 | folder.stat().st_mode & FOLDER_MODE)


def partial_path(path: Path) -> Path:
    """Where `path` is built. The name is fixed, so the next run reuses what a killed one left."""
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


@contextmanager
def atomic_text(path: Path, durable: bool = True) -> Iterator[TextIO]:
    """Write UTF-8 with LF line ends; the file takes its name only if the block succeeds.

    It replaces what is there, so `path` must lie where no user's file can: see core/ownership.py.
    Making it `durable` can hold up the whole disk for as long as it has others' data to store.
    Without that a power cut may garble it, so its readers must bear that.
    """
    partial = partial_path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(partial, "w", encoding="utf-8", newline="", opener=plain_file_opener) as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file of our own a second name, with no second copy where the disk allows it."""
    try:
        os.link(source, target)
    except FileExistsError:
        raise
    except OSError:
        shutil.copy(source, target)


def move(source: str, target: str) -> None:
    """A file of our own, to a folder that is not yet under its final name."""
    try:
        os.rename(source, target)
    except OSError:  # its subfolder is new, or work/ and results/ are on different disks
        os.makedirs(os.path.dirname(target), FOLDER_MODE, exist_ok=True)
        shutil.move(source, target)
