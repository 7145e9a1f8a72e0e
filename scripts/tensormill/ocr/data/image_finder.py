"""Finding the images whose paths training cannot follow.

A wrong guess would put a label on another picture. So a folder is looked for elsewhere only if none
of its images is where it is written, and only one place may have most of them.
"""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from tensormill.ocr.data.outcome import BACKSLASHES, DROPPED, MISSPELT_PATH, WRONG_FOLDER, Flaw
from tensormill.ocr.paths import is_address, parts_of

_MOST_SUBFOLDERS = 200
_MOST_PARTS = 40

Found = dict[str, tuple[str, Flaw]]  # as written -> where it is, and what was wrong


def find_images(
    written: Iterable[str], sound: Iterable[str], data_dir: str, starts: list[str]
) -> Found:
    """Of the `written` paths that lead nowhere as they are.

    `sound` are other paths of the same file, known to be right. `starts` are likely data_dirs.
    """
    in_place = {path.rpartition("/")[0] for path in sound}
    groups = defaultdict(list)
    for path in written:
        if not is_address(path):
            folder, _, name = path.strip().strip('"').replace("\\", "/").rpartition("/")
            groups[folder].append((path, name))
    found: Found = {}
    for folder, members in groups.items():
        lost = [one for one in members if not os.path.exists(os.path.join(data_dir, one[0]))]
        place, flaw = os.path.join(data_dir, folder), None
        is_lost = folder not in in_place and len(lost) == len(members)
        if is_lost and not any(_file_in(place, name) for _, name in lost):
            if not (moved := _new_place(folder, [name for _, name in lost], [data_dir, *starts])):
                continue
            place, flaw = moved, Flaw(DROPPED, WRONG_FOLDER, f"it is in {moved}")
        for path, name in lost:
            if real := _file_in(place, name):
                spelling = Flaw(DROPPED, BACKSLASHES if "\\" in path else MISSPELT_PATH)
                found[path] = (real, flaw or spelling)
    return found


def _new_place(folder: str, names: list[str], starts: list[str]) -> str | None:
    for places in _likely_places(parts_of(folder)[-_MOST_PARTS:], starts):
        real = {os.path.realpath(one): one for one in reversed(places) if os.path.isdir(one)}
        fitting = [
            place
            for place in real.values()
            if 2 * sum(bool(_file_in(place, name)) for name in names) >= len(names)
        ]
        if fitting:
            return os.path.normpath(fitting[0]) if len(fitting) == 1 else None
    return None


def _likely_places(parts: list[str], starts: list[str]) -> Iterator[list[str]]:
    """In rounds, from those that keep most of the written path."""
    below = [os.path.join(one, *parts) for one in _subfolders(starts[0])]
    for dropped in range(len(parts) + 1):
        yield [os.path.join(start, *parts[dropped:]) for start in starts]
        if not dropped:
            yield below


@lru_cache(maxsize=4)
def _subfolders(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            found = list(
                islice((one.path for one in entries if one.is_dir()), _MOST_SUBFOLDERS + 1)
            )
    except (OSError, ValueError):
        return []
    return found if len(found) <= _MOST_SUBFOLDERS else []


def _file_in(folder: str, name: str) -> str | None:
    if os.path.isfile(path := os.path.join(folder, name)):
        return path
    real = _names_by_folded(folder).get(_folded(name))
    return path if real and os.path.isfile(path := os.path.join(folder, real)) else None


@lru_cache(maxsize=_MOST_SUBFOLDERS + 50)
def _names_by_folded(folder: str) -> dict[str, str | None]:
    """Windows and macOS ignore letter case. A name that two files share gives neither."""
    names: dict[str, str | None] = {}
    try:
        for name in os.listdir(folder):
            names[_folded(name)] = None if _folded(name) in names else name
    except (OSError, ValueError):
        pass
    return names


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).lower()
