"""Archives that come in several files, told by their names."""

import io
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.sources.sniff import ARCHIVE_SUFFIX, is_archive_name

# As `split` and 7-Zip cut a file. One digit is no part: wget calls a second download x.zip.1.
_CUT = re.compile(rf"(?i)(.+{ARCHIVE_SUFFIX})[._-](?:part[._-]?(\d+|[a-z]+)|(\d\d+|[a-z]{{2,3}}))")
_ZIP_VOLUME = re.compile(r"(?i)(.+)\.z(\d{2,4})")  # x.z01, x.z02, and x.zip last
_RAR_VOLUME = re.compile(r"(?i)(.+)\.part(\d+)\.rar")
_OLD_RAR_VOLUME = re.compile(r"(?i)(.+)\.r(\d\d)")  # x.rar first, then x.r00, x.r01
_IN_A_SERIES = re.compile(r"(?i)(.*?)(?:[-_. ]*part[-_. ]?|[-_. ])\d+(?:-of-\d+)?")


class _PartName(NamedTuple):
    whole: str  # the name of the archive
    number: int


def archives_among(names: Iterable[str]) -> dict[str, list[str]]:
    """Each archive's name, with its file or its parts in their order."""
    present = set(names)
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for name in sorted(present):
        part = _as_part(name, present)
        if part:
            found[part.whole][part.number] = name
    archives = {}
    for whole, parts in found.items():
        names_in_order = [parts[number] for number in sorted(parts)]
        if _ZIP_VOLUME.fullmatch(names_in_order[0]):
            names_in_order.append(whole)
        elif _OLD_RAR_VOLUME.fullmatch(names_in_order[0]):
            names_in_order.insert(0, whole)
        archives[whole] = names_in_order
    used = {name for parts in archives.values() for name in parts}
    # A whole archive stands for the parts that it was joined from.
    return archives | {name: [name] for name in present - used if is_archive_name(name)}


def parts_of(path: Path) -> list[Path]:
    """All the files of the archive that `path` is, or is a part of."""
    forms = (_CUT, _ZIP_VOLUME, _OLD_RAR_VOLUME)
    may_be_part = is_archive_name(path.name) or any(form.fullmatch(path.name) for form in forms)
    if not (may_be_part and path.is_file() and os.access(path.parent, os.R_OK)):
        return [path]
    start = path.name.partition(".")[0]
    beside = [name for name in os.listdir(path.parent) if name.startswith(start)]
    own = _as_part(path.name, set(beside))
    if own and not _ZIP_VOLUME.fullmatch(path.name) and not _OLD_RAR_VOLUME.fullmatch(path.name):
        beside = [name for name in beside if name != own.whole]
    parts = archives_among(beside).get(own.whole if own else path.name, [path.name])
    return [path.with_name(name) for name in parts]


def require_all(parts: Sequence[Path], origin: str) -> None:
    """Only the archive itself can tell whether parts are missing at its end."""
    names = {part.name for part in parts}
    gaps = []
    previous = 0
    for path in parts:
        part = _as_part(path.name, names)
        if part:
            if part.number > previous + 1:
                gaps.append(path)
            previous = part.number
    lacking = [part.name for part in parts if not part.exists()]
    if gaps or lacking:
        what = lacking[0] if lacking else f"the part before {gaps[0].name}"
        raise UserError(
            f"{origin} is part of a split archive, and {what} is missing. "
            "Put all the parts in one folder."
        )


def series_of(archive: str) -> str | None:
    """What whole archives that were numbered, as Google Drive's are, have in common."""
    numbered = _IN_A_SERIES.fullmatch(without_suffix(archive))
    return numbered[1] if numbered else None


def others_of_series(path: Path) -> list[str]:
    """A sentence, if `path` is one of several whole archives that seem to belong together."""
    series = series_of(path.name) if is_archive_name(path.name) else None
    if series is None or not os.access(path.parent, os.R_OK):
        return []
    archives = archives_among(os.listdir(path.parent))
    others = [
        name
        for name, parts in archives.items()
        if series_of(name) == series and path.name not in parts
    ]
    if not others:
        return []
    others.sort(key=natural_key)
    return [
        f"{path.name} may be only a part of the dataset: {examples(others)} beside it went "
        f"unread. To read them all, name {path.with_name(series)}*"
    ]


def without_suffix(archive: str) -> str:
    return re.sub(rf"(?i)(\.tar)?{ARCHIVE_SUFFIX}\Z", "", archive)


def _as_part(name: str, present: set[str]) -> _PartName | None:
    if match := _RAR_VOLUME.fullmatch(name):
        return _PartName(f"{match[1]}.rar", int(match[2]))
    if match := _ZIP_VOLUME.fullmatch(name):
        return _PartName(f"{match[1]}.zip", int(match[2]))
    match = _OLD_RAR_VOLUME.fullmatch(name)
    if match and f"{match[1]}.rar" in present:
        return _PartName(f"{match[1]}.rar", int(match[2]))
    match = _CUT.fullmatch(name)
    if is_archive_name(name) or not match:
        return None
    whole, after_the_word_part, bare = match.groups()
    count = (after_the_word_part or bare).lower()
    if count.isdigit():
        return _PartName(whole, int(count))
    # x.zip.bak and x.zip.sig are no parts.
    first = name[: -len(count)] + "a" * len(count)
    if bare and not (first in present and count[:-2] == "a" * (len(count) - 2)):
        return None
    number = 0
    for letter in count:  # aa, ab, ... az, ba
        number = number * 26 + ord(letter) - ord("a")
    return _PartName(whole, number + 1)


class JoinedFile(io.RawIOBase):
    """Reads several files as one."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths
        self._starts = [0, *accumulate(path.stat().st_size for path in paths)]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._starts[-1]}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("an offset lies before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        part = bisect_right(self._starts, self._position) - 1
        if part == len(self._paths):
            return 0
        with self._paths[part].open("rb", buffering=0) as file:
            file.seek(self._position - self._starts[part])
            size = file.readinto(buffer)
        self._position += size
        return size


def open_parts(parts: Sequence[Path]) -> io.BufferedReader:
    if len(parts) == 1:
        return parts[0].open("rb")
    return io.BufferedReader(JoinedFile(parts), buffer_size=1 << 18)
