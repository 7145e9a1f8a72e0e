"""Which columns of a label file hold the labels."""

import re
from dataclasses import dataclass, field
from functools import cache

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.labels import Row
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells, documents
from tensormill.labels.given import Given
from tensormill.labels.sheet import SEVERAL, Sheet, cell, sheet_of_table, sheet_of_text
from tensormill.labels.splitting import numbered_lines

NO_RIGHT_LABEL = SEVERAL  # an empty list, which says that the image is not to be scored


@dataclass(frozen=True)
class LabelTable:
    rows: list[Row]  # several for an image that has several labels
    notes: list[str]
    classes: list[str] = field(default_factory=list)  # where the file gives their order
    has_lists: bool = False
    are_indexes: bool = False  # whether a number is a place in `classes`, whatever their names


def read_label_table(
    given: Given, finder: ImageFinder, column: str | None, multi_label: bool = False
) -> LabelTable:
    sheet = _sheet(given, finder, column)
    images = sheet.column(sheet.image)
    if flags := _one_hot_columns(sheet, column, multi_label):
        rows = [
            Row(line=number, image=image, label=sheet.header[place])
            for (number, row), image in zip(sheet.body, images, strict=True)
            for place in flags
            if cells.as_index(cell(row, place))
        ]
        return LabelTable(rows, sheet.notes, [sheet.header[place] for place in flags])
    if multi_label and not (column or sheet.header):
        values = [
            SEVERAL.join(row[sheet.image + 1 :] or row[: sheet.image]) for _, row in sheet.body
        ]
    else:
        place = sheet.find(column) if column else _label_column(sheet)
        _refuse_spilled_cells(sheet, max(sheet.image, place))
        values = sheet.column(place)
    rows = [
        Row(line=number, image=image, label=label)
        for (number, _), image, value in zip(sheet.body, images, values, strict=True)
        for label in _labels_in(value, multi_label)
    ]
    return LabelTable(rows, sheet.notes, has_lists=any(one.startswith(SEVERAL) for one in values))


def _sheet(given: Given, finder: ImageFinder, column: str | None) -> Sheet:
    origin, document = given.origin, given.document()
    if documents.is_coco(document):
        raise UserError(
            f"{origin} holds COCO annotations, which are no class labels. Give it as `select` to "
            "export the images that it lists, and as a score's `truth`."
        )
    if document is None:
        sheet = sheet_of_text(origin, given.text, finder, column)
    elif isinstance(table := documents.as_table(origin, document, finder, column), list):
        found = documents.of_vector(origin, table, finder.sources, column or "label")
        sheet = sheet_of_table(found, finder, image=0)
    else:
        sheet = sheet_of_table(table, finder)
    if sheet is None and document is None:
        sheet = sheet_of_text(origin, given.text, finder, column, least=1)
    if sheet is None:
        raise _names_no_image(given, is_text=document is None)
    if not sheet.other_columns():
        raise UserError(
            f"{origin} names images but gives no labels. If it lists a split, give it as `select`, "
            "and the class folders give the labels. Else add a column of them."
        )
    return sheet


def _names_no_image(given: Given, is_text: bool) -> UserError:
    origin = given.origin
    if not is_text:
        return UserError(f"{origin} names no image of the dataset. Check that it belongs to it.")
    lines = numbered_lines(origin, given.text)
    if all(cells.as_index(line.strip()) is not None for _, line in lines):
        return UserError(
            f"{origin} has labels but no image names, and their order cannot be trusted. If it is "
            "ImageNet's ground truth, name the whole devkit: its ids are not class indexes."
        )
    number, line = lines[min(1, len(lines) - 1)]
    remedy = "Check that it belongs to this dataset."
    if re.match(r"\s*[0-9]+[\s,;]", line):
        remedy = "If it goes by ids, give the file that has each id's image as `image_ids`."
    return UserError(
        f"{origin} has no line with both an image of the dataset and a label (line {number} is "
        f"'{line[:80]}'). {remedy}"
    )


def _labels_in(value: str, multi_label: bool) -> list[str]:
    if SEVERAL in value:
        return list(filter(None, value.split(SEVERAL))) or [NO_RIGHT_LABEL]
    if not multi_label:
        return [value]
    listed = value.strip("[]()")
    parts = re.split(r"[,;|]", listed) if re.search(r"[,;|]", listed) else listed.split()
    return [cells.clean(part) for part in parts] or [NO_RIGHT_LABEL if value else ""]


def _one_hot_columns(sheet: Sheet, wanted: str | None, multi_label: bool) -> list[int]:
    """The columns that are classes, if each row has a 1 under its own and else a 0."""
    others = sheet.other_columns()
    if not sheet.header or any(map(cells.is_label_heading, others.values())):
        return []
    values = {c: list(map(cache(cells.as_index), sheet.column(c))) for c in others}
    usual = (c for c, own in values.items() if 4 * (own.count(0) + own.count(1)) >= 3 * len(own))
    flags = [c for c in usual if cell(sheet.header, c)]
    rows = list(zip(*(values[c] for c in flags), strict=True))
    sums = {row.count(1) for row in rows if {*row} <= {0, 1}}
    if odd := [line for line, row in zip(sheet.body, rows, strict=False) if {*row} - {0, 1}]:
        if sums != {1} or len(flags) < 3:
            return []
        raise UserError(
            f"{sheet.origin} has a column for each class, each with a 0 or a 1. Correct these:",
            [f"line {number}: {', '.join(row)[:80]}" for number, row in odd],
        )
    if wanted and sums == {1} and len(flags) > 2 and sheet.find(wanted) in flags:
        raise UserError(
            f"{sheet.origin} has a column for each class, so `{wanted}` alone would only tell that "
            "class from the rest. Remove `label_column` to use them all."
        )
    are_all = len(flags) == len(others) > 1 and (multi_label or max(sums) == 1)
    return flags if not wanted and (are_all or (len(flags) > 2 and sums == {1})) else []


def _label_column(sheet: Sheet) -> int:
    names = sheet.other_columns()
    candidates = [c for c in names if cells.is_label_heading(cell(sheet.header, c))]
    candidates = candidates or [c for c in names if not _holds_row_numbers(sheet, c)]
    if not candidates:
        raise UserError(
            f"{sheet.origin} only numbers its images, and row numbers are no labels. If another "
            "file has each number's class, give that as `labels` and this one as `image_ids`. "
            f"If they are the labels, set `label_column` to {min(names) + 1}."
        )
    if len(candidates) > 1 and not sheet.header:  # a few longer rows are a flaw, not a column
        usual = [c for c in candidates if 2 * sum(map(bool, sheet.column(c))) > len(sheet.body)]
        candidates = usual or candidates
    if len(candidates) > 1 and (numbers := _numbers_for_names(sheet, candidates)) is not None:
        return numbers
    if len(candidates) > 1:
        raise UserError(
            f"{sheet.origin} has several columns that could hold the labels: "
            f"{examples([names[c] for c in candidates], 12)}. Name one as `label_column`, or set "
            "`multi_label` if all are right labels."
        )
    return candidates[0]


def _holds_row_numbers(sheet: Sheet, place: int) -> bool:
    """They stand before the names. After them, 0 1 2 are the labels of one image a class."""
    if place > sheet.image or len(sheet.body) < 3:
        return False
    numbers = list(map(cells.as_index, sheet.column(place)))
    return any(numbers == list(range(first, first + len(numbers))) for first in (0, 1))


def _numbers_for_names(sheet: Sheet, columns: list[int]) -> int | None:
    """Of `label` and `class_name` that say the same, the one with the numbers."""
    values = {column: sheet.column(column) for column in columns}
    numeric = [c for c in columns if all(cells.as_index(v) is not None for v in values[c] if v)]
    together = len(set(zip(*values.values(), strict=True)))
    agree = all(len(set(column)) == together for column in values.values())
    headed = all(cells.is_label_heading(cell(sheet.header, column)) for column in columns)
    return numeric[0] if headed and agree and len(numeric) == 1 else None


def _refuse_spilled_cells(sheet: Sheet, last: int) -> None:
    """An unquoted `1,000` or `tench, Tinca tinca` would otherwise be cut short in silence."""
    widths = sorted(_filled_width(row) for _, row in sheet.body)
    usual = max(_filled_width(sheet.header) or widths[len(widths) // 2], last + 1)
    for number, row in sheet.body:
        if _filled_width(row) > usual:
            raise UserError(
                f"{sheet.origin}: line {number} has more cells than the {usual} of the others. "
                "Put quotes around a value that holds the separator."
            )


def _filled_width(row: list[str]) -> int:
    return max((place + 1 for place, value in enumerate(row) if value), default=0)
