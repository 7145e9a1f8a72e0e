"""Listing a user's folder, links included."""

import os
from collections.abc import Iterator
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.sources.limits import MAX_FOLDER_DEPTH


def walk(root: Path, max_entries: int) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Every file and folder under `root` with its path inside it, in a fixed order.

    Links to folders are followed, as training loaders do.
    """
    for count, found in enumerate(_walk(str(root), "", (_identity(root.stat()),)), 1):
        if count > max_entries:
            raise UserError(
                f"{root} holds more than {max_entries:,} files and folders. "
                "If that is as it should be, raise limits.entries."
            )
        yield found


def is_folder(entry: os.DirEntry[str]) -> bool:
    """False, not an error, for a link that leads nowhere or in a circle."""
    try:
        return entry.is_dir()
    except OSError:
        return False


def _walk(
    folder: str, prefix: str, ancestors: tuple[tuple[int, int], ...]
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    if len(ancestors) > MAX_FOLDER_DEPTH + 1:
        raise UserError(f"{folder} is more than {MAX_FOLDER_DEPTH} folders deep. Flatten it.")
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name, reverse=True)
    while entries:
        entry = entries.pop()  # an entry keeps its stat result, so let each go when done
        yield prefix + entry.name, entry
        if is_folder(entry):
            identity = _identity(entry.stat())
            if identity in ancestors:
                raise UserError(f"{entry.path} links to a folder above itself. Remove the link.")
            yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, identity))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
