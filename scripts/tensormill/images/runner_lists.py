"""The lists that device runners and scorers read. They have no quoting, so names must be plain."""

import os
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.images.result_files import BIN

_PLAIN_SUFFIX = re.compile(r"\.[A-Za-z0-9]+")


def info_folder(result: Path, prefix: str | None) -> str | None:
    """The folder of the .bin files as the .info file names it; None if it has no usable name."""
    if prefix is not None:
        return prefix
    typed = str(result / BIN)
    # A space would shift the columns, and the relative path may have none.
    return next((path for path in (typed, os.path.relpath(typed)) if fits_a_column(path)), None)


def fits_a_column(path: str) -> bool:
    return path.isprintable() and " " not in path


def write_info(path: Path, entries: Iterable[tuple[str, int, int]]) -> None:
    with atomic_text(path) as file:
        for index, (name, width, height) in enumerate(entries):
            file.write(f"{index} {name} {width} {height}\n")


def write_val_labels(path: Path, entries: Iterable[tuple[str, str, int]]) -> None:
    """Entries are (source, stem, label). Scorers match on the text before the first dot."""
    with atomic_text(path) as file:
        for source, stem, label in entries:
            suffix = posixpath.splitext(source)[1]
            file.write(f"{stem}{suffix if _PLAIN_SUFFIX.fullmatch(suffix) else '.img'} {label}\n")
