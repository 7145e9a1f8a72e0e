"""Labels that came with the images: a container's columns, or WebDataset's .cls files."""

import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import read_records
from tensormill.exports.labels import Row
from tensormill.labels import cells
from tensormill.labels.label_file import NO_RIGHT_LABEL, LabelTable
from tensormill.sources.tree import SourceTree

CLASS_FILE = ".cls"
_LONGEST_LABEL = 1000


def sidecars_among(others: Sequence[str], sources: Sequence[str]) -> dict[str, str]:
    """The other files that share an image's name, each with that image."""
    images = {posixpath.splitext(source)[0]: source for source in sources} if others else {}
    stems = ((name, posixpath.splitext(name)[0]) for name in others)
    return {name: images[stem] for name, stem in stems if stem in images}


def of_class_files(tree: SourceTree, sidecars: dict[str, str]) -> LabelTable | None:
    rows = []
    for name, image in sidecars.items():
        if name.lower().endswith(CLASS_FILE):
            with tree.open(name) as file:
                text = file.read(_LONGEST_LABEL).decode("utf-8-sig", "backslashreplace")
            rows.append(Row(line=1, image=image, label=cells.clean(text)))
    return LabelTable(rows, []) if rows else None


def of_rows(
    origin: str, table: Path, folder: str, wanted: str | None, by_name: bool
) -> tuple[str, LabelTable] | None:
    """The column's name, and its labels for the images in `folder`. None if it has none.

    `by_name` gives the classes' names in place of their numbers, where the container has them.
    """
    rows: list[Row] = []
    column, classes, has_lists = None, None, False
    for number, (names, record) in enumerate(_records(table, folder), 1):
        if number == 1 and not (column := _label_column(origin, record["values"], names, wanted)):
            return None
        own = names.get(column, [])
        if own != (classes := own if classes is None else classes):
            raise UserError(f"{origin}: its files list different classes. Export them apart.")
        value = record["values"].get(column)
        has_lists |= isinstance(value, list)
        for one in (value or [NO_RIGHT_LABEL]) if isinstance(value, list) else [value]:
            label = own[one] if by_name and type(one) is int and 0 <= one < len(own) else one
            text = "" if label is None else str(int(label) if isinstance(label, bool) else label)
            rows.append(Row(line=number, image=record["file"].removeprefix(folder), label=text))
    if not (column and any(row["label"] for row in rows)):
        return None
    return column, LabelTable(rows, [], classes or [], has_lists, are_indexes=not by_name)


def _records(table: Path, folder: str) -> Iterator[tuple[dict[Any, list[str]], dict[str, Any]]]:
    names = {}
    for record in read_records(table):
        if "names" in record:
            names = record["names"]
        elif record["file"].startswith(folder):
            yield names, record


def _label_column(
    origin: str, values: dict[str, Any], names: dict[str, list[str]], wanted: str | None
) -> str | None:
    if wanted is not None and wanted not in values:
        remedy = did_you_mean(wanted, values) or f" It has: {examples(list(values), 12) or 'none'}."
        raise UserError(f"{origin} has no column '{wanted}'.{remedy}")
    headed = [column for column in values if cells.is_label_heading(column)]
    named = [column for column in values if column in names]
    choices = [wanted] if wanted else [one for one in headed if one in named] or named or headed
    if choices[1:]:
        raise UserError(
            f"{origin} has several columns that could hold the labels: {examples(choices, 12)}. "
            "Name one as `label_column`, or set `labels` to none."
        )
    return choices[0] if choices else None
