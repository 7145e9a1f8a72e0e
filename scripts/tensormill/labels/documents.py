"""JSON and MATLAB files about images, in their usual shapes, as tables."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.stems import own_stem
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells, table
from tensormill.labels.table import Table


def is_coco(document: Any) -> bool:
    images = document.get("images") if isinstance(document, dict) else None
    return isinstance(images, list) and _are(dict, images) and "file_name" in images[0]


def as_table(origin: str, document: Any, finder: ImageFinder, key: str | None) -> Table | list[Any]:
    """A list stays one if it names no image. `key` chooses among several such lists."""
    if is_coco(document):
        document = [{"file_name": image.get("file_name")} for image in document["images"]]
    if isinstance(document, dict):
        document = _of_mapping(origin, document, finder, key)
    if isinstance(document, Table):
        return document
    if not (isinstance(document, list) and document):
        raise UserError(f"{origin} lists nothing. Check that it is the right file.")
    if _are(dict, document):
        return table.of_json(origin, document)
    if _names_images(document, finder):
        return _table(origin, ["image"], [[name] for name in document])
    if _are(list, document) and _names_images([one for row in document for one in row], finder):
        return _table(origin, [str(n + 1) for n in range(len(document[0]))], document)
    return document


def _of_mapping(origin: str, mapping: dict[str, Any], finder: ImageFinder, key: str | None) -> Any:
    lists = {name: one for name, one in mapping.items() if isinstance(one, list) and one}
    naming = [name for name, one in lists.items() if _names_images(one, finder)]
    if naming and all(_are(str, one) for one in lists.values()) and not _has_headings(lists):
        rows = [[image, name] for name, images in lists.items() for image in images]
        return _table(origin, ["image", "label"], rows)  # each class with its images
    if naming:  # columns side by side
        columns = {name: one for name, one in lists.items() if len(one) == len(lists[naming[0]])}
        return _table(origin, list(columns), list(map(list, zip(*columns.values(), strict=True))))
    if _names_images(list(mapping), finder) and not _has_headings(mapping):
        entries = mapping.items()
        if _are(dict, list(mapping.values())):
            return [{"image": name} | values for name, values in entries]
        return _table(origin, ["image", "label"], list(map(list, entries)))
    if not lists:
        return [mapping]
    records = [name for name, one in lists.items() if _are(dict, one)]
    choices = [key] if key in lists else records or list(lists)
    if choices[1:]:
        raise UserError(
            f"{origin} holds several lists: {examples(choices, 8)}. Name one as `label_column` "
            "for labels, or as `select_where` for a selection."
        )
    return lists[choices[0]]


def by_number(origin: str, sources: Sequence[str]) -> dict[int, str]:
    """The sources by the last number in their names, as in image_00001.jpg."""
    runs = (re.findall(r"[0-9]+", re.sub(r"n[0-9]{8}", "", own_stem(one))) for one in sources)
    numbers = [int(found[-1][-18:]) if found else -1 for found in runs]
    uses = Counter(numbers)
    if odd := [one for one, n in zip(sources, numbers, strict=True) if n < 0 or uses[n] > 1]:
        raise UserError(
            f"{origin} names no images, so each needs a number of its own at the end of its name, "
            f"and {examples(odd)} lack one. Give a file with names, or choose a folder with "
            "`inside`."
        )
    return dict(zip(numbers, sources, strict=True))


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
    rows = [[numbered.get(n) or absent_image(n), one] for n, one in enumerate(values, first)]
    found = _table(origin, ["image", heading], rows)
    lowest = min(numbered)
    found.notes.append(
        f"{origin} names no images, so it goes by the numbers in their names: "
        f"entry {lowest - first + 1:,} is taken for {numbered[lowest]}"
    )
    return found


def _table(origin: str, columns: list[str], rows: list[list[Any]]) -> Table:
    return Table(origin, columns, list(enumerate(rows, 1)))


def _has_headings(mapping: dict[str, Any]) -> bool:
    return any(map(cells.is_label_heading, mapping))


def _are(kind: type, values: list[Any]) -> bool:
    return bool(values) and all(isinstance(one, kind) for one in values)


def _names_images(values: list[Any], finder: ImageFinder) -> bool:
    return any(isinstance(one, str) and one and finder.find(one) for one in values)
