"""The file that says which class each colour or value of a mask stands for."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.scoring.class_names import Names, is_placeholder, read_class_names
from tensormill.scoring.options import MAX_CLASSES

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

Colour = tuple[int, ...]  # red, green and blue
_FILE_NAMES = {
    "labelmap.txt",  # CVAT
    "label_map.txt",
    "label_colors.txt",  # CamVid
    "class_dict.csv",
    "_classes.csv",  # Roboflow
    "class_names.txt",  # labelme
}
_CVAT_LINE = re.compile(r"([^:]+): *(\d{1,3}) *, *(\d{1,3}) *, *(\d{1,3}) *(?::.*)?")
_SEPARATORS = re.compile(r"[:,;|\t]")
_NUMBER = re.compile(r"(\d{1,9})(?:\.0+)?")
_NUMBERS = re.compile(rf"[(\[ ]*(?:{_NUMBER.pattern}[ ,]+)*{_NUMBER.pattern}[)\] ]*")
_NUMBERS_FIRST = re.compile(r"((?:\d+ +){3,4}|\d+ +)(\S.*)")
_NUMBERS_LAST = re.compile(r"(.*?\S)((?: +\d+){3}| +\d+| +#\w{6})")
_HEX_COLOUR = re.compile(r"#([0-9a-fA-F]{6})")
_BLUE_FIRST = re.compile(r"(?i)\bb(lue)?\W*g(reen)?\W*r(ed)?\b")


@dataclass(frozen=True)
class Labelmap:
    origin: str = field(compare=False)
    names: Names  # by the masks' values. Where it gives none, those count its entries from 0
    colours: dict[Colour, int] = field(default_factory=dict)  # and the value of each


class _Entry(NamedTuple):
    line: int
    words: dict[int, str]  # by their columns
    numbers: list[int]


def labelmap_beside(truth: "Truth", masks: Iterable[str]) -> Labelmap | None:
    """That which a tool has left in the masks' folder, or above it."""
    folders = {posixpath.dirname(name) + "/" for name in masks}
    found = []
    for name in truth.names:
        folder, file_name = posixpath.split(name)
        if file_name.lower() not in _FILE_NAMES:
            continue
        if not folder or any(other.startswith(f"{folder}/") for other in folders):
            found.append(read_labelmap(truth.shown(name), truth.text(name)))
    if any(other != found[0] for other in found):
        raise UserError(
            f"{examples([labelmap.origin for labelmap in found])} list the masks' classes "
            "differently. Name one of them as `labelmap`."
        )
    return found[0] if found else None


def read_labelmap(origin: str, text: str) -> Labelmap:
    from tensormill.tables.dialects import TextFile

    if origin.lower().endswith((".json", ".yaml", ".yml", ".pbtxt")):
        return Labelmap(origin, read_class_names(origin, text))
    lines = TextFile.of_text(origin, text).entry_lines()
    entries = list(filter(None, (_entry(number, line) for number, line in lines)))
    widths = Counter(len(entry.numbers) for entry in entries)
    width = max((width for width in widths if width), key=widths.__getitem__, default=0)
    # In a plain list, some names may end in a number.
    has_zero = any(entry.numbers == [0] for entry in entries)
    if not width or (width == 1 and not has_zero and not _SEPARATORS.search(text)):
        return Labelmap(origin, read_class_names(origin, text))
    titles = list(takewhile(lambda entry: _is_title(entry, width), entries))
    headings = titles[-1].words if titles else {}
    entries = entries[len(titles) :]
    for entry in entries:
        if len(entry.numbers) != width or width not in (1, 3, 4) or not entry.words:
            raise UserError(
                f"{origin}: line {entry.line} is not a class's name with its colour or its value, "
                "as in `cat:128,0,0` or `1, cat`. Correct it."
            )
    values, colours = _values_and_colours(origin, [entry.numbers for entry in entries])
    if _BLUE_FIRST.search(" ".join(headings.values()).replace("_", " ")):
        colours = [colour[::-1] for colour in colours]
    _require_distinct(origin, entries, [(value,) for value in values], "value", MAX_CLASSES)
    _require_distinct(origin, entries, colours, "colour", 255)
    names = {value: _name(entry, headings) for value, entry in zip(values, entries, strict=True)}
    return Labelmap(origin, dict(sorted(names.items())), dict(zip(colours, values, strict=False)))


def _cells(line: str) -> list[str]:
    from tensormill.tables.cells import clean
    from tensormill.tables.dialects import DELIMITERS, Delimited, clean_cut

    for delimiter in DELIMITERS + ":":
        if delimiter in line:
            return clean_cut(Delimited(delimiter), line)
    spaced = _NUMBERS_FIRST.fullmatch(line) or _NUMBERS_LAST.fullmatch(line)
    return [clean(cell) for cell in (spaced.groups() if spaced else [line])]


def _entry(number: int, line: str) -> _Entry | None:
    """None for a comment."""
    line = line.strip()
    if line.startswith("#") and not _HEX_COLOUR.match(line):
        return None
    if cvat := _CVAT_LINE.fullmatch(line):  # where a name may be a number, or hold a comma
        name, *colour = cvat.groups()
        return _Entry(number, {0: name.strip()}, [int(level) for level in colour])
    entry = _Entry(number, {}, [])
    for column, cell in enumerate(_cells(line)):
        if hexadecimal := _HEX_COLOUR.fullmatch(cell):
            entry.numbers.extend(bytes.fromhex(hexadecimal[1]))
        elif _NUMBERS.fullmatch(cell):
            entry.numbers.extend(int(digits) for digits in _NUMBER.findall(cell))
        elif cell:
            entry.words[column] = cell
    return entry


def _name(entry: _Entry, headings: dict[int, str]) -> str:
    """Of several texts, that under a heading such as `name`, or else the first."""
    for word in ("name", "class", "label"):
        for column, heading in headings.items():
            if word in heading.lower() and column in entry.words:
                return entry.words[column]
    return next(iter(entry.words.values()))


def _is_title(entry: _Entry, width: int) -> bool:
    """A first class that lacks its numbers must not pass for one, or the others would shift."""
    is_background = any(map(is_placeholder, entry.words.values()))
    has_a_year = width > 1 and len(entry.numbers) == 1 and entry.numbers[0] > 255
    return (has_a_year or not entry.numbers) and not is_background


def _values_and_colours(origin: str, rows: list[list[int]]) -> tuple[list[int], list[Colour]]:
    columns = [list(column) for column in zip(*rows, strict=True)]
    positions = list(range(len(rows)))
    if len(columns) == 1:
        return columns[0], []
    if len(columns) == 3 or set(columns[3]) == {255}:  # which is an opacity
        return positions, [tuple(row[:3]) for row in rows]
    for at, colour in ((0, slice(1, 4)), (3, slice(0, 3))):
        values = [value for value in columns[at] if value != 255]
        if values and max(values) - min(values) == len(set(values)) - 1 == len(values) - 1:
            return columns[at], [tuple(row[colour]) for row in rows]
    raise UserError(
        f"{origin} has four numbers for each class, and neither the first nor the last counts the "
        "classes. Keep only the red, green and blue."
    )


def _require_distinct(
    origin: str, entries: Sequence[_Entry], marks: Sequence[Colour], noun: str, highest: int
) -> None:
    first_lines: dict[Colour, int] = {}
    for entry, mark in zip(entries, marks, strict=False):
        if max(mark) > highest:
            raise UserError(f"{origin}: line {entry.line} has a number over {highest:,}. Mend it.")
        if first_lines.setdefault(mark, entry.line) != entry.line:
            raise UserError(
                f"{origin}: lines {first_lines[mark]} and {entry.line} have the same {noun}, so "
                f"the masks cannot tell them apart. Give each class its own {noun}, or remove one."
            )
