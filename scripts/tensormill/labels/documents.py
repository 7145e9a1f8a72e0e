"""JSON and MATLAB files about images, in their usual shapes, as tables."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.stems import own_stem
from tensormill.tables import cells
from tensormill.tables.dialects import TableRow
from tensormill.tables.names import NameMatcher
from tensormill.tables.table import Table, numbered_columns, of_json

_OPENING = re.compile(
    r"""(?mx)
    ^ [ \t]* ([\w.]+ [ \t]* [=:] [ \t]*)? ( [\[{(]+ \s* u? ["'\u201c] \S | \{ \s* \d+ \s* : )
    | ^ [ \t]* [\w.]+ [ \t]* (= [ \t]* [\[{(] | : [ \t]* [\[{] [ \t]* $)
    | \A \s* ( [\[{] [ \t]* (//.*|\#.*)? $ | \[ [^\]\n]* , | \[+ \s* \{ )
    """
)
_TOP_CHARACTERS = 2000
_MAX_DIGITS = 18


def is_bracketed(text: str) -> bool:
    """Whether it opens as JSON or Python does. Cut into lines, its brackets would be entries."""
    return _OPENING.search(text[:_TOP_CHARACTERS]) is not None


def is_coco(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and _are(dict, images) and "file_name" in images[0]


def as_table(
    origin: str, document: Any, matcher: NameMatcher, key: str | None
) -> Table | list[Any]:
    """A list stays one if it names no image. `key` chooses among several such lists."""
    if is_coco(document):
        document = [{"file_name": image.get("file_name")} for image in document["images"]]
    if isinstance(document, dict):
        document = _of_mapping(origin, document, matcher, key)
    if isinstance(document, Table):
        return document
    if not (isinstance(document, list) and document):
        raise UserError(f"{origin} lists nothing. Check that it is the right file.")
    if _are(dict, document):
        return of_json(origin, document)
    if _names_images(document, matcher):
        return _table(origin, ["image"], [[name] for name in document])
    if _are(list, document) and any(_names_images(row, matcher) for row in document):
        return _table(origin, numbered_columns(len(document[0])), document)
    return document


def _of_mapping(origin: str, mapping: dict[str, Any], matcher: NameMatcher, key: str | None) -> Any:
    lists = {name: value for name, value in mapping.items() if isinstance(value, list) and value}
    names = next((values for values in lists.values() if _names_images(values, matcher)), None)
    if names and all(_are(str, values) for values in lists.values()) and not _has_headings(lists):
        rows = [[image, label] for label, images in lists.items() for image in images]
        return _table(origin, ["image", "label"], rows)  # each class with its images
    if names:  # columns side by side
        columns = {name: values for name, values in lists.items() if len(values) == len(names)}
        return _table(origin, list(columns), list(map(list, zip(*columns.values(), strict=True))))
    if _names_images(list(mapping), matcher) and not _has_headings(mapping):
        if _are(dict, list(mapping.values())):
            return [{"image": name} | values for name, values in mapping.items()]
        return _table(origin, ["image", "label"], list(map(list, mapping.items())))
    if not lists:
        return [mapping]
    if key is not None and key in lists:
        return lists[key]
    choices = [name for name, values in lists.items() if _are(dict, values)] or list(lists)
    if len(choices) > 1:
        raise UserError(
            f"{origin} holds several lists: {examples(choices, 8)}. Name one as `label_column` "
            "for labels, or as `select_where` for a selection."
        )
    return lists[choices[0]]


def by_number(origin: str, sources: Sequence[str]) -> dict[int, str]:
    """The sources by the last number in their names, as in image_00001.jpg."""
    numbers = list(map(_last_number, sources))
    uses = Counter(numbers)
    pairs = zip(sources, numbers, strict=True)
    if odd := [source for source, number in pairs if number < 0 or uses[number] > 1]:
        raise UserError(
            f"{origin} names no images, so each needs a number of its own at the end of its name, "
            f"and {examples(odd)} lack one. Give a file with names, or choose a folder with "
            "`inside`."
        )
    return dict(zip(numbers, sources, strict=True))


def _last_number(source: str) -> int:
    """Or -1. A wnid's digits do not count."""
    runs = re.findall(r"[0-9]+", re.sub(r"n[0-9]{8}", "", own_stem(source)))
    return int(runs[-1][-_MAX_DIGITS:]) if runs else -1


def absent_image(number: int) -> str:
    """A name for messages, which no sample has."""
    return f"<image {number}>"


def of_vector(origin: str, values: list[Any], sources: Sequence[str], heading: str) -> Table:
    """Entry N is about the image whose name ends in N, so a subset keeps its labels."""
    numbered = by_number(origin, sources)
    first = min(min(numbered), 1)
    if max(numbered) >= first + len(values):
        raise UserError(
            f"{origin} has {len(values):,} entries, one for each image by its number, but "
            f"{numbered[max(numbered)]} has a higher one. Check that it belongs to this dataset."
        )
    rows = [
        [numbered.get(number) or absent_image(number), value]
        for number, value in enumerate(values, first)
    ]
    found = _table(origin, ["image", heading], rows)
    lowest = min(numbered)
    found.notes.append(
        f"{origin} names no images, so it goes by the numbers in their names: "
        f"entry {lowest - first + 1:,} is taken for {numbered[lowest]}"
    )
    return found


def _table(origin: str, columns: list[str], rows: list[list[Any]]) -> Table:
    return Table(origin, columns, [TableRow(number, row) for number, row in enumerate(rows, 1)])


def _has_headings(mapping: dict[str, Any]) -> bool:
    return any(map(cells.is_label_heading, mapping))


def _are(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values)


def _names_images(values: list[Any], matcher: NameMatcher) -> bool:
    return any(isinstance(value, str) and matcher.find(value) for value in values)
