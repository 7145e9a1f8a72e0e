"""Which columns of a label file hold the labels."""

import re
from dataclasses import dataclass, field
from functools import cache

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.labels import Row
from tensormill.labels import documents
from tensormill.labels.given import Given, LabelOptions
from tensormill.tables import cells
from tensormill.tables.names import NameMatcher
from tensormill.tables.sample_table import LIST_MARK, SampleTable, of_table, read_values
from tensormill.tables.table import filled_width

NO_RIGHT_LABEL = LIST_MARK  # an empty list, which says that the image is not to be scored


@dataclass(frozen=True)
class LabelRows:
    rows: list[Row]  # several for an image that has several labels
    notes: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)  # where the file gives their order
    has_lists: bool = False
    are_indexes: bool = False  # whether a number is an index into `classes`, whatever their names


def read_label_rows(given: Given, matcher: NameMatcher, options: LabelOptions) -> LabelRows:
    column, multi_label = options.label_column, options.multi_label
    table = _read_table(given, matcher, column, options.noun)
    name_column = table.name_column
    if class_columns := _one_hot_columns(table, column, multi_label):
        rows = [
            Row(line=row.line, image=row.cell(name_column), label=table.header[index])
            for row in table.rows
            for index in class_columns
            if cells.as_index(row.cell(index))
        ]
        return LabelRows(rows, table.notes, [table.header[index] for index in class_columns])
    names: list[str] = []
    if multi_label and not (column or table.header):
        values = [
            LIST_MARK.join(row.cells[name_column + 1 :] or row.cells[:name_column])
            for row in table.rows
        ]
    else:
        index = table.other_column(column, "label_column") if column else _label_column(table)
        _refuse_spilled_cells(table, max(name_column, index))
        values = table.values(index)
        if options.noun == "clip" and options.first_label is None:
            names = _names_of_numbers(table, index)
    rows = [
        Row(line=row.line, image=row.cell(name_column), label=label)
        for row, value in zip(table.rows, values, strict=True)
        for label in _labels_in(value, multi_label)
    ]
    has_lists = any(value.startswith(LIST_MARK) for value in values)
    return LabelRows(rows, table.notes, names, has_lists, are_indexes=bool(names))


def _read_table(given: Given, matcher: NameMatcher, column: str | None, noun: str) -> SampleTable:
    origin = given.origin
    document = given.document()
    if documents.is_coco(document):
        raise UserError(
            f"{origin} holds COCO annotations, which are no class labels. Give it as `select` to "
            "export the images that it lists, and as a score's `truth`."
        )
    if document is None:
        table = read_values(given.file, matcher, column)
        table = table or read_values(given.file, matcher, column, min_cells=1)
        if table is None:
            raise _no_line_names_a_sample(given, noun)
    else:
        found = documents.as_table(origin, document, matcher, column)
        if isinstance(found, list):
            vector = documents.of_vector(origin, found, matcher.sources, column or "label")
            table = of_table(vector, matcher, name_column=0)
        else:
            table = of_table(found, matcher)
        if table is None:
            raise UserError(
                f"{origin} names no {noun} of the dataset. Check that it belongs to it."
            )
    if not table.other_columns():
        raise UserError(
            f"{origin} names {noun}s but gives no labels. If it lists a split, give it as "
            "`select`, and the class folders give the labels. Else add a column of them."
        )
    return table


def _no_line_names_a_sample(given: Given, noun: str) -> UserError:
    origin = given.origin
    lines = given.file.entry_lines()
    if noun == "image" and all(cells.as_index(line.strip()) is not None for _, line in lines):
        return UserError(
            f"{origin} has labels but no image names, and their order cannot be trusted. If it is "
            "ImageNet's ground truth, name the whole devkit: its ids are not class indexes."
        )
    number, line = lines[min(1, len(lines) - 1)]
    remedy = "Check that it belongs to this dataset."
    if noun == "image" and re.match(r"\s*[0-9]+[\s,;]", line):
        remedy = "If it goes by ids, give the file that has each id's image as `image_ids`."
    sample = "an image" if noun == "image" else f"a {noun}"
    return UserError(
        f"{origin} has no line with both {sample} of the dataset and a label (line {number} is "
        f"'{line[:80]}'). {remedy}"
    )


def _labels_in(value: str, multi_label: bool) -> list[str]:
    if LIST_MARK in value:
        return list(filter(None, value.split(LIST_MARK))) or [NO_RIGHT_LABEL]
    if not (multi_label and value):
        return [value]
    return cells.listed_values(value) or [NO_RIGHT_LABEL]


def _one_hot_columns(table: SampleTable, wanted: str | None, multi_label: bool) -> list[int]:
    """The columns that are classes, if each row has a 1 under its own and else a 0."""
    others = table.other_columns()
    if not table.header or any(map(cells.is_label_heading, others.values())):
        return []
    as_index = cache(cells.as_index)
    columns = {}
    for index in others:
        numbers = list(map(as_index, table.values(index)))
        is_mostly_binary = numbers.count(0) + numbers.count(1) >= 0.75 * len(numbers)
        if is_mostly_binary and table.heading(index):
            columns[index] = numbers
    if not columns:
        return []
    ones_in_rows = set()
    odd = []
    for row, flags in zip(table.rows, zip(*columns.values(), strict=True), strict=True):
        if set(flags) <= {0, 1}:
            ones_in_rows.add(flags.count(1))
        else:
            odd.append(f"line {row.line}: {', '.join(row.cells)[:80]}")
    is_one_hot = len(columns) > 2 and ones_in_rows == {1}
    if is_one_hot and odd:
        raise UserError(
            f"{table.origin} has a column for each class, each with a 0 or a 1. Correct these:", odd
        )
    if is_one_hot and wanted and table.other_column(wanted, "label_column") in columns:
        raise UserError(
            f"{table.origin} has a column for each class, so `{wanted}` alone would only tell that "
            "class from the rest. Remove `label_column` to use them all."
        )
    if odd or wanted:
        return []
    are_all = len(columns) == len(others) > 1 and (multi_label or max(ones_in_rows) == 1)
    return list(columns) if is_one_hot or are_all else []


def _label_column(table: SampleTable) -> int:
    names = table.other_columns()
    candidates = [index for index in names if cells.is_label_heading(table.heading(index))]
    if not candidates:
        candidates = [index for index in names if not _holds_row_numbers(table, index)]
    if not candidates:
        raise UserError(
            f"{table.origin} only numbers its images, and row numbers are no labels. If another "
            "file has each number's class, give that as `labels` and this one as `image_ids`. "
            f"If they are the labels, set `label_column` to {min(names) + 1}."
        )
    if len(candidates) > 1 and not table.header:  # a few longer rows are a flaw, not a column
        half = len(table.rows) / 2
        usual = [index for index in candidates if sum(map(bool, table.values(index))) > half]
        candidates = usual or candidates
    if len(candidates) == 1:
        return candidates[0]
    numbers = _numbers_for_names(table, candidates)
    if numbers is None:
        raise UserError(
            f"{table.origin} has several columns that could hold the labels: "
            f"{examples([names[index] for index in candidates], 12)}. Name one as `label_column`, "
            "or set `multi_label` if all are right labels."
        )
    return numbers


def _holds_row_numbers(table: SampleTable, index: int) -> bool:
    """They stand before the names. After them, 0 1 2 are the labels of one image a class."""
    if index > table.name_column or len(table.rows) < 3:
        return False
    numbers = list(map(cells.as_index, table.values(index)))
    return any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))


def _numbers_for_names(table: SampleTable, indexes: list[int]) -> int | None:
    """Of `label` and `class_name` that say the same, the one with the numbers."""
    columns = {index: table.values(index) for index in indexes}
    numeric = [
        index
        for index, values in columns.items()
        if all(cells.as_index(value) is not None for value in values if value)
    ]
    combinations = len(set(zip(*columns.values(), strict=True)))
    agree = all(len(set(values)) == combinations for values in columns.values())
    are_headed = all(cells.is_label_heading(table.heading(index)) for index in indexes)
    return numeric[0] if are_headed and agree and len(numeric) == 1 else None


def _names_of_numbers(table: SampleTable, index: int) -> list[str]:
    """The classes in their order, if another column names each number, as ESC-50's does."""
    numbers = list(map(cells.as_index, table.values(index)))
    count = len(set(numbers))
    if set(numbers) != set(range(count)):
        return []
    for other in table.other_columns():
        names = table.values(other)
        if not cells.is_label_heading(table.heading(other)) or any(map(cells.is_numeric, names)):
            continue
        pairs = set(zip(numbers, names, strict=True))
        if all(names) and len(pairs) == len(set(names)) == count:
            return [name for _, name in sorted(pairs)]
    return []


def _refuse_spilled_cells(table: SampleTable, last_column: int) -> None:
    """An unquoted `1,000` or `tench, Tinca tinca` would otherwise be cut short in silence."""
    widths = [filled_width(row.cells) for row in table.rows]
    median = sorted(widths)[len(widths) // 2]
    usual = max(filled_width(table.header) or median, last_column + 1)
    for row, width in zip(table.rows, widths, strict=True):
        if width > usual:
            raise UserError(
                f"{table.origin}: line {row.line} has more cells than the {usual} of the others. "
                "Put quotes around a value that holds the separator."
            )
