"""Reading a class list, in any of the forms that people keep one in."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import product

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.labels import cells
from tensormill.labels.class_list import ClassList
from tensormill.labels.splitting import (
    MAX_LINE_LENGTH,
    delimited_splitters,
    is_bracketed,
    numbered_lines,
)

_SEPARATORS = r"[\s,;:|\uff0c\uff1a]+"
_INDEX_FIRST = re.compile(rf"[{{\s]*\"?([0-9]{{1,9}})(?:\.0+)?\"?\.?{_SEPARATORS}(.+?)[,}}\s]*")
_INDEX_LAST = re.compile(r"(.*[^\s,;:|])[\s,;:|]{1,20}\"?([0-9]{1,9})(?:\.0+)?\"?")
_HEADINGS = re.compile(r"(?i)names?|index|idx|id|words|description")
_PYTHON_DICT = re.compile(r"(?m)^(?:\w+ *= *)?\{(?=\s*[0-9]+ *:)")
_NEXT_ENTRY = re.compile(r", *[0-9]+ *:")
_NO_CLASS = "\0"  # stands for class 0 in a list that is numbered from 1


def read_class_list(origin: str, text: str, first: int = 0) -> ClassList:
    """With a `first` of 1, a list that numbers its classes may start there."""
    entries = _from_json(origin, text)
    if entries is None:
        entries = _from_table(origin, text) or _from_lines(origin, text)
    if not entries:
        raise UserError(f"{origin} lists no classes. Give it one a line, in the model's order.")
    if entries[0] == _NO_CLASS and first != 1:
        raise UserError(
            f"{origin} numbers its classes from 1, not 0 to {len(entries) - 2} once each. "
            "Set `first_label` to 1 to count them from 0, or add the model's class 0."
        )
    return ClassList(origin, entries[entries[0] == _NO_CLASS :])


def _from_json(origin: str, text: str) -> list[str] | None:
    """A list of names, {name: index}, {index: name}, or Keras's {index: [wnid, name]}."""
    try:
        # As pairs, since a name may come twice: ImageNet has two cranes.
        document = json.loads(text, object_pairs_hook=tuple)
    except (ValueError, RecursionError) as error:
        if not is_bracketed(text):
            return None
        if names := _from_python_dict(origin, text):
            return names
        cause = "it is too deep, or a number is too long"
        if isinstance(error, json.JSONDecodeError):
            cause = f"line {error.lineno}: {error.msg}"
        raise UserError(
            f"{origin} is not valid JSON ({cause}). Check for a trailing comma or single quotes, "
            "or give one class a line."
        ) from None
    if isinstance(document, list):
        return [_json_name(origin, value) for value in document]
    if not isinstance(document, tuple):
        return None
    return _from_map(origin, document)


def _from_map(origin: str, pairs: tuple[tuple[str, object], ...]) -> list[str]:
    keys, values = [key for key, _ in pairs], [_json_name(origin, value) for _, value in pairs]
    sides = [(values, keys)]
    if not all(isinstance(value, int) for _, value in pairs):
        sides.append((keys, values))
    numbered = [_numbered(*side) for side in sides if None not in map(cells.as_index, side[0])]
    if not numbered:
        raise UserError(
            f"{origin} is JSON, but not each class has an index. Give one class a line."
        )
    readings = set()
    for reading in numbered:
        with suppress(UserError):
            readings.add(tuple(_in_order(origin, reading)))
    readings = {one for one in readings if one[:1] != (_NO_CLASS,)} or readings
    if len(readings) > 1:
        raise UserError(
            f"{origin} has quoted numbers on both sides, and either could be the indexes. "
            'Write it as {"NAME": INDEX}, with no quotes around INDEX.'
        )
    return list(readings.pop()) if readings else _in_order(origin, numbered[0])


def _from_python_dict(origin: str, text: str) -> list[str] | None:
    """{0: 'tench', ...} with an entry a line, which is how ImageNet's names are passed around."""
    if not (opening := _PYTHON_DICT.search(text)):
        return None
    lines = (line.strip() for line in text[opening.end() :].split("\n"))
    entries = [
        _INDEX_FIRST.fullmatch(line[:MAX_LINE_LENGTH])
        for line in lines
        if line not in ("", "}", "```") and not line.startswith("#")
    ]
    pairs = [(int(entry[1]), cells.clean(entry[2])) for entry in entries if entry]
    is_whole = len(pairs) == len(entries) and not any(_NEXT_ENTRY.search(n) for _, n in pairs)
    return _in_order(origin, pairs) if is_whole else None


def _numbered(indexes: list[str], names: list[str]) -> list[tuple[int, str]]:
    return [(cells.as_index(index) or 0, name) for index, name in zip(indexes, names, strict=True)]


def _json_name(origin: str, value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    if not all(type(part) in (str, int, float) for part in parts):
        raise UserError(f"{origin} is JSON, but not a list of classes. Give one class a line.")
    return " ".join(map(str, parts))


def _from_table(origin: str, text: str) -> list[str] | None:
    """Columns under a header: the classes' names, perhaps their indexes, perhaps others."""
    lines = [line for _, line in numbered_lines(origin, text)]
    for top, split in product(range(min(len(lines), 5)), delimited_splitters(text)):
        header = split(lines[top])
        headed = [column for column, cell in enumerate(header) if _is_heading(cell)]
        if headed and sum(map(bool, header)) > 1:
            break
    else:
        return None
    rows = [row for row in map(split, lines[top + 1 :]) if row != header]
    if any(len(row) <= headed[-1] for row in rows):
        raise UserError(f"{origin} has a row with too few cells. Give one whole class a line.")
    columns = {column: [row[column] for row in rows] for column in headed}
    numbers = [c for c in headed if None not in map(cells.as_index, columns[c])]
    texts = [columns[c] for c in headed if c not in numbers and all(columns[c])]
    if rows and (not texts or len(numbers) > 1):
        raise UserError(f"{origin} needs a column headed `name`, and at most one of indexes.")
    texts.sort(key=lambda column: not all(map(cells.leading_wnid, column)))
    names = [
        " ".join(parts) if _has_wnid(parts[0]) else parts[0] for parts in zip(*texts, strict=True)
    ]
    if len(numbers) != 1:
        return names
    return _in_order(origin, _numbered(columns[numbers[0]], names))


def _from_lines(origin: str, text: str) -> list[str]:
    numbered = [(n, line.strip(" \t,;|")) for n, line in numbered_lines(origin, text)]
    numbered = [(n, line) for n, line in numbered if not line.startswith(("# ", "//"))]
    lines = [line for _, line in numbered]
    # Where classes carry their indexes, a title cannot shift them.
    for pattern, (index, name) in ((_INDEX_FIRST, (1, 2)), (_INDEX_LAST, (2, 1))):
        if entries := _after_titles(lines, pattern.fullmatch):
            matches = filter(None, map(pattern.fullmatch, entries))
            pairs = [(int(match[index]), cells.clean(match[name])) for match in matches]
            # "zone 1", "zone 2" are names that happen to end in a number.
            if pattern is _INDEX_FIRST or len({name for _, name in pairs}) > 1:
                return _in_order(origin, pairs)
    headings = [place for place, line in enumerate(lines[:5]) if _is_heading(line)]
    if headings and (headings[0] == 0 or _after_titles(lines, _has_wnid)):
        numbered = [(n, line) for n, line in numbered[headings[0] :] if line != lines[headings[0]]]
    numbers, lines = [number for number, _ in numbered], [line for _, line in numbered]
    spaced = len(numbers) > 2 and numbers[1] - numbers[0] > numbers[2] - numbers[1]
    wnids = _after_titles(lines, _has_wnid)
    if len(wnids) < len(lines) and (wnids or spaced):
        raise UserError(
            f"{origin}: line {numbers[0]} is unlike the rest, and may be a title or class 0. "
            "Remove it, or put each class's index in front of it."
        )
    return [cells.clean(line) for line in lines]


def _has_wnid(line: str) -> bool:
    return cells.leading_wnid(cells.clean(line)) is not None


def _after_titles(lines: list[str], has_form: Callable[[str], object]) -> list[str]:
    """The lines, if all but a few leading ones have the form; else none."""
    start = next((place for place, line in enumerate(lines[:5]) if has_form(line)), len(lines))
    rest = [line for line in lines[start:] if line not in lines[:start]]
    return rest if len(rest) > 1 and all(map(has_form, rest)) else []


def _is_heading(cell: str) -> bool:
    word = cells.clean(cell)
    return word.lower() != "y" and bool(cells.is_label_heading(word) or _HEADINGS.fullmatch(word))


def _in_order(origin: str, pairs: list[tuple[int, str]]) -> list[str]:
    names = dict(pairs)
    if pairs and sorted(names) == list(range(1, len(pairs) + 1)):
        return _in_order(origin, [(0, _NO_CLASS), *pairs])
    if wrong := [str(index) for index in range(len(pairs)) if index not in names]:
        raise UserError(
            f"{origin} numbers its classes, but not 0 to {len(pairs) - 1} once each (it lacks "
            f"{examples(wrong)}). Number them as the model does, or give names alone, in order."
        )
    return [names[index] for index in range(len(pairs))]
