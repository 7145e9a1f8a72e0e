"""A list of classes, which fixes their indexes, in any of the forms that people keep one in."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.labels.documents import is_bracketed
from tensormill.tables import cells
from tensormill.tables.dialects import MAX_LINE_LENGTH, TextFile, clean_cut, delimited_dialects

_SEPARATORS = r"[\s,;:|\uff0c\uff1a]+"
_INDEX = r"\"?(?P<index>[0-9]{1,9})(?:\.0+)?\"?"
_INDEX_FIRST = re.compile(rf"[{{\s]*{_INDEX}\.?{_SEPARATORS}(?P<name>.+?)[,}}\s]*")
_INDEX_LAST = re.compile(rf"(?P<name>.*[^\s,;:|])[\s,;:|]{{1,20}}{_INDEX}")
_HEADINGS = re.compile(r"(?i)names?|index|idx|id|words|description")
_PYTHON_DICT = re.compile(r"(?m)^(?:\w+ *= *)?\{(?=\s*[0-9]+ *:)")
_NEXT_ENTRY = re.compile(r", *[0-9]+ *:")
_NO_CLASS = "\0"  # stands for class 0 in a list that is numbered from 1
_TOP_LINES = 5  # a title or a header is looked for among these
_Lines = list[tuple[int, str]]


class ClassList:
    """A class is found by its whole entry, its wnid, its words, or any one of its synonyms."""

    def __init__(self, origin: str, entries: Sequence[str]) -> None:
        self.origin = origin
        self.names = [cells.leading_wnid(entry) or entry for entry in entries]
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_words: dict[str, set[int]] = defaultdict(set)
        self._by_synonym: dict[str, set[int]] = defaultdict(set)
        for index, (name, entry) in enumerate(zip(self.names, entries, strict=True)):
            words = cells.clean(entry[len(name) :].lstrip(" \t,;:|_-")) or entry
            self._by_name[name].add(index)
            for key in (name.strip("/"), words):  # Places365 lists /a/abbey
                self._by_words[cells.folded(key)].add(index)
            for synonym in words.split(","):
                self._by_synonym[cells.folded(synonym)].add(index)

    def find(self, label: str) -> set[int]:
        name = cells.leading_wnid(label) or label
        key = cells.folded(name)
        found = self._by_name.get(name) or self._by_words.get(key) or self._by_synonym.get(key)
        return found or set()


def read_class_list(origin: str, text: str, first: int = 0) -> ClassList:
    """With a `first` of 1, a list that numbers its classes may start there."""
    entries = _from_json(origin, text)
    if entries is None:
        lines = TextFile.of_text(origin, text).entry_lines()
        entries = _from_table(origin, lines)
        if entries is None:
            entries = _from_lines(origin, lines)
    if not entries:
        raise UserError(f"{origin} lists no classes. Give it one a line, in the model's order.")
    if entries[0] != _NO_CLASS:
        return ClassList(origin, entries)
    if first != 1:
        raise UserError(
            f"{origin} numbers its classes from 1, not 0 to {len(entries) - 2} once each. "
            "Set `first_label` to 1 to count them from 0, or add the model's class 0."
        )
    return ClassList(origin, entries[1:])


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
    keys = [key for key, _ in pairs]
    values = [_json_name(origin, value) for _, value in pairs]
    numbered = []
    if _are_indexes(values):
        numbered.append(_numbered(values, keys))
    if _are_indexes(keys) and not all(isinstance(value, int) for _, value in pairs):
        numbered.append(_numbered(keys, values))
    if not numbered:
        raise UserError(
            f"{origin} is JSON, but not each class has an index. Give one class a line."
        )
    readings = set()
    for reading in numbered:
        with suppress(UserError):
            readings.add(tuple(_in_order(origin, reading)))
    readings = {names for names in readings if _NO_CLASS not in names} or readings
    if len(readings) > 1:
        raise UserError(
            f"{origin} has quoted numbers on both sides, and either could be the indexes. "
            'Write it as {"NAME": INDEX}, with no quotes around INDEX.'
        )
    return list(readings.pop()) if readings else _in_order(origin, numbered[0])


def _from_python_dict(origin: str, text: str) -> list[str] | None:
    """{0: 'tench', ...} with an entry a line, which is how ImageNet's names are passed around."""
    opening = _PYTHON_DICT.search(text)
    if not opening:
        return None
    lines = (line.strip() for line in text[opening.end() :].split("\n"))
    entries = [
        _INDEX_FIRST.fullmatch(line[:MAX_LINE_LENGTH])
        for line in lines
        if line not in ("", "}", "```") and not line.startswith("#")
    ]
    pairs = [_index_and_name(entry) for entry in entries if entry]
    if len(pairs) < len(entries) or any(_NEXT_ENTRY.search(name) for _, name in pairs):
        return None
    return _in_order(origin, pairs)


def _index_and_name(entry: re.Match[str]) -> tuple[int, str]:
    return int(entry["index"]), cells.clean(entry["name"])


def _are_indexes(values: list[str]) -> bool:
    return all(cells.as_index(value) is not None for value in values)


def _numbered(indexes: list[str], names: list[str]) -> list[tuple[int, str]]:
    return [(cells.as_index(index) or 0, name) for index, name in zip(indexes, names, strict=True)]


def _json_name(origin: str, value: object) -> str:
    parts = value if isinstance(value, list) else [value]
    if not all(type(part) in (str, int, float) for part in parts):
        raise UserError(f"{origin} is JSON, but not a list of classes. Give one class a line.")
    return " ".join(map(str, parts))


def _from_table(origin: str, lines: _Lines) -> list[str] | None:
    """Columns under a header: the classes' names, perhaps their indexes, perhaps others."""
    for top, dialect in product(range(min(len(lines), _TOP_LINES)), delimited_dialects(lines)):
        _, line = lines[top]
        header = clean_cut(dialect, line)
        headed = [index for index, cell in enumerate(header) if _is_heading(cell)]
        if headed and sum(map(bool, header)) > 1:
            break
    else:
        return None
    rows = [clean_cut(dialect, line) for _, line in lines[top + 1 :]]
    rows = [row for row in rows if row != header]
    if not rows:
        return None if top else []  # below other lines, it is a class such as "name, title"
    if any(len(row) <= headed[-1] for row in rows):
        raise UserError(f"{origin} has a row with too few cells. Give one whole class a line.")
    columns = [[row[index] for row in rows] for index in headed]
    numbers = [column for column in columns if _are_indexes(column)]
    texts = [column for column in columns if all(column) and not _are_indexes(column)]
    if not texts or len(numbers) > 1:
        raise UserError(f"{origin} needs a column headed `name`, and at most one of indexes.")
    texts.sort(key=lambda column: not all(map(cells.leading_wnid, column)))
    names = [
        " ".join(parts) if _has_wnid(parts[0]) else parts[0] for parts in zip(*texts, strict=True)
    ]
    if len(numbers) != 1:
        return names
    return _in_order(origin, _numbered(numbers[0], names))


def _from_lines(origin: str, numbered: _Lines) -> list[str]:
    numbered = [(number, line.strip(" \t,;|")) for number, line in numbered]
    numbered = [(number, line) for number, line in numbered if not line.startswith(("# ", "//"))]
    lines = [line for _, line in numbered]
    # Where classes carry their indexes, a title cannot shift them.
    for pattern in (_INDEX_FIRST, _INDEX_LAST):
        if entries := _after_titles(lines, pattern.fullmatch):
            pairs = list(map(_index_and_name, filter(None, map(pattern.fullmatch, entries))))
            # "zone 1", "zone 2" are names that happen to end in a number.
            if pattern is _INDEX_FIRST or len({name for _, name in pairs}) > 1:
                return _in_order(origin, pairs)
    top = next((index for index, line in enumerate(lines[:_TOP_LINES]) if _is_heading(line)), None)
    if top == 0 or (top and _after_titles(lines, _has_wnid)):
        numbered = [(number, line) for number, line in numbered[top:] if line != lines[top]]
    _refuse_title(origin, numbered)
    return [cells.clean(line) for _, line in numbered]


def _refuse_title(origin: str, numbered: _Lines) -> None:
    numbers = [number for number, _ in numbered]
    lines = [line for _, line in numbered]
    is_set_apart = len(numbers) > 2 and numbers[1] - numbers[0] > numbers[2] - numbers[1]
    wnids = _after_titles(lines, _has_wnid)
    if len(wnids) < len(lines) and (wnids or is_set_apart):
        raise UserError(
            f"{origin}: line {numbers[0]} is unlike the rest, and may be a title or class 0. "
            "Remove it, or put each class's index in front of it."
        )


def _has_wnid(line: str) -> bool:
    return cells.leading_wnid(cells.clean(line)) is not None


def _after_titles(lines: list[str], has_form: Callable[[str], object]) -> list[str]:
    """The lines, if all but a few leading ones have the form; else none."""
    top = enumerate(lines[:_TOP_LINES])
    start = next((index for index, line in top if has_form(line)), len(lines))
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
