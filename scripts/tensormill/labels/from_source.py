"""Labels that came with the samples: a container's columns, or WebDataset's .cls files."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import read_records
from tensormill.exports.labels import Row
from tensormill.labels.label_file import NO_RIGHT_LABEL, LabelRows
from tensormill.sources.tree import SourceTree
from tensormill.tables import cells
from tensormill.tables.transcripts import TEXT_HEADINGS

CLASS_FILE = ".cls"
_MAX_LABEL_BYTES = 1000


def of_class_files(tree: SourceTree, others: Sequence[str], sources: Sequence[str]) -> list[Row]:
    """`others` are the files that are no samples.

    An image takes the file that has its whole stem. Failing that, WebDataset's rule holds, by
    which the files whose names agree up to the first dot are one sample.
    """
    by_stem = {name[: -len(CLASS_FILE)]: name for name in others if _is_class_file(name)}
    if not by_stem:
        return []
    stems = {posixpath.splitext(source)[0] for source in sources}
    by_key = defaultdict(list)
    for stem, name in by_stem.items():
        key = _sample_key(stem)
        # img.1.cls is for img.1.jpg alone, and a.output.cls is for a.input.jpg.
        is_part_of_sample = stem not in stems and stem[len(key) + 1 :][:1].isalpha()
        if stem == key or is_part_of_sample:
            by_key[key].append(name)
    rows = []
    for source in sources:
        own = by_stem.get(posixpath.splitext(source)[0])
        for name in [own] if own else by_key.get(_sample_key(source), []):
            with tree.open(name) as file:
                text = file.read(_MAX_LABEL_BYTES).decode("utf-8-sig", "backslashreplace")
            rows.append(Row(line=1, image=source, label=cells.clean(text)))
    return rows


def _is_class_file(name: str) -> bool:
    return name.lower().endswith(CLASS_FILE)


def _sample_key(path: str) -> str:
    folder, name = posixpath.split(path)
    return posixpath.join(folder, name.partition(".")[0])


class _ContainerRow(NamedTuple):
    image: str
    values: dict[str, Any]  # by column
    classes: dict[str, list[str]]  # of the columns for which its container names them


def of_container_rows(
    origin: str, table: Path, folder: str, wanted: str | None, by_name: bool
) -> tuple[str, LabelRows] | None:
    """The column's name, and its labels for the images in `folder`. None if it has none.

    `by_name` gives the classes' names in place of their numbers, where the container has them.
    """
    first = next(_container_rows(table, folder), None)
    column = _label_column(origin, first, wanted) if first else None
    if not (first and column):
        return None
    classes = first.classes.get(column, [])
    rows = []
    has_lists = False
    for number, row in enumerate(_container_rows(table, folder), 1):
        if row.classes.get(column, []) != classes:
            raise UserError(f"{origin}: its files list different classes. Export them apart.")
        value = row.values.get(column)
        labels: list[Any] = [value]
        if isinstance(value, list):
            has_lists = True
            labels = value or [NO_RIGHT_LABEL]
        for label in labels:
            is_named = by_name and type(label) is int and 0 <= label < len(classes)
            text = classes[label] if is_named else cells.as_text(label)
            rows.append(Row(line=number, image=row.image, label=text))
    if not any(row["label"] for row in rows):
        return None
    return column, LabelRows(rows, classes=classes, has_lists=has_lists, are_indexes=not by_name)


def of_container_texts(
    origin: str, table: Path, folder: str, wanted: str | None
) -> tuple[str, list[Row]] | None:
    """The name of the column of transcripts, and its rows. None if there is none."""
    first = next(_container_rows(table, folder), None)
    if first is None:
        return None
    column = _label_column(origin, first, wanted) if wanted else _text_column(first)
    if column is None:
        return None
    rows = []
    for number, row in enumerate(_container_rows(table, folder), 1):
        text = row.values.get(column)
        if isinstance(text, str):
            rows.append(Row(line=number, image=row.image, label=text.strip()))
        elif text is not None:
            raise UserError(f"the column `{column}` of {origin} holds no texts. Name another.")
    return column, rows


def holds_classes(origin: str, table: Path, folder: str, wanted: str | None) -> bool:
    """Whether the labels of a container's clips are classes, and not transcripts."""
    first = next(_container_rows(table, folder), None)
    if first is None or (_text_column(first) and not wanted):
        return False
    column = _label_column(origin, first, wanted)
    if column is None:
        return False
    values = (row.values.get(column) for row in _container_rows(table, folder))
    are_texts = isinstance(next((value for value in values if value is not None), None), str)
    if are_texts and not wanted:
        raise UserError(
            f"the column `{column}` of {origin} could hold classes or transcripts. Set "
            "`label_type: classes`, or name it as `label_column` if they are transcripts."
        )
    return not are_texts


def _text_column(row: _ContainerRow) -> str | None:
    columns = {cells.folded(column): column for column in row.values if column not in row.classes}
    headings = (*TEXT_HEADINGS, "normalized text")  # the last is VoxPopuli's
    return next((columns[heading] for heading in headings if heading in columns), None)


def _container_rows(table: Path, folder: str) -> Iterator[_ContainerRow]:
    classes = {}
    for record in read_records(table):
        if "names" in record:
            classes = record["names"]
        elif record["file"].startswith(folder):
            yield _ContainerRow(record["file"].removeprefix(folder), record["values"], classes)


def _label_column(origin: str, row: _ContainerRow, wanted: str | None) -> str | None:
    columns = list(row.values)
    if wanted is not None:
        if wanted in columns:
            return wanted
        remedy = did_you_mean(wanted, columns) or f" It has: {examples(columns, 12) or 'none'}."
        raise UserError(f"{origin} has no column '{wanted}'.{remedy}")
    headed = [column for column in columns if cells.is_label_heading(column)]
    named = [column for column in columns if column in row.classes]
    choices = [column for column in headed if column in named] or named or headed
    if len(choices) > 1:
        raise UserError(
            f"{origin} has several columns that could hold the labels: {examples(choices, 12)}. "
            "Name one as `label_column`, or set `labels` to none."
        )
    return choices[0] if choices else None
