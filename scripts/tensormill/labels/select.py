"""Which samples a split list, a label file or COCO's annotations ask for, and which are missing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.exports.labels import Labels, Row
from tensormill.labels import documents
from tensormill.labels.given import Given, LabelOptions
from tensormill.tables import cells
from tensormill.tables.dialects import TableRow
from tensormill.tables.names import NameMatcher
from tensormill.tables.sample_table import SampleTable, of_table, read_values

_MAX_SPLITS = 3  # a column with more values than this names no splits


@dataclass(frozen=True)
class Selection:
    origin: str
    is_selected: list[bool]  # for each source
    absent: list[str]  # the names that no source has
    notes: list[str]


def read_selection(given: Given, matcher: NameMatcher, where: str | None) -> Selection:
    rows, notes = _selected_rows(given, matcher, where)
    matched = matcher.match(given.origin, rows)
    if not matched.by_sample:
        raise _selects_nothing(given.origin)
    is_selected = [sample in matched.by_sample for sample in range(len(matcher.sources))]
    absent = _names_of(matched.unmatched)
    if absent:
        count = counted(len(absent), "name")
        notes.append(f"{given.origin} has {count} that the source lacks: {examples(absent)}")
    return Selection(given.origin, is_selected, absent, notes)


def with_selection(
    labels: Labels, labels_origin: str, selection: Selection | None, options: LabelOptions
) -> Labels:
    """Stop if samples that were asked for are missing, unless the dataset allows that.

    A selection says which are asked for. Without one, all that the labels name are.
    """
    remedy = "Complete the source"
    if selection:
        origin, absent = selection.origin, selection.absent
        notes = labels.notes + selection.notes
        labels = replace(labels, selected=selection.is_selected, notes=notes)
    else:
        origin, absent = labels_origin, _names_of(labels.unmatched)
        remedy += ", or name the split that you want in `select`"
    if absent and options.missing != "skip":
        raise UserError(
            f"{origin} names {counted(len(absent), 'sample')} that the source lacks. {remedy}. "
            "If you have only a part of the dataset, set `missing` to skip, and its scores will "
            "be marked as partial:",
            absent,
        )
    return replace(labels, missing=len(absent))


def read_ids(given: Given, matcher: NameMatcher) -> dict[str, str]:
    """From a table of ids and image names, such as CUB's images.txt."""
    table = _read_table(given, matcher, None)
    if not (isinstance(table, SampleTable) and table.other_columns()):
        raise UserError(f"{given.origin} is no table of ids. Give a line for each image: ID NAME.")
    ids = dict(zip(table.values(min(table.other_columns())), table.names(), strict=True))
    if len(ids) < len(table.rows):
        raise UserError(f"{given.origin} gives one id to several images. Is it the label file?")
    return ids


def _names_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(row["image"] for row in rows if row["image"]))


def _selected_rows(
    given: Given, matcher: NameMatcher, where: str | None
) -> tuple[list[Row], list[str]]:
    """And notes for the account."""
    table = _read_table(given, matcher, where)
    if table is None:
        raise _selects_nothing(given.origin)
    if isinstance(table, list):
        return _numbered_rows(given.origin, table, matcher.sources), []
    if where is None:
        chosen, notes = table.rows, _split_column_notes(table)
    else:
        chosen, notes = _rows_where(table, where)
    rows = [Row(line=row.line, image=row.cell(table.name_column), label="") for row in chosen]
    return rows, table.notes + notes


def _read_table(
    given: Given, matcher: NameMatcher, where: str | None
) -> SampleTable | list[object] | None:
    document = given.document()
    if document is None:
        column = where.partition("=")[0] if where else None
        return read_values(given.file, matcher, column, min_cells=1)
    table = documents.as_table(given.origin, document, matcher, where)
    return table if isinstance(table, list) else of_table(table, matcher)


def _numbered_rows(origin: str, values: list[object], sources: Sequence[str]) -> list[Row]:
    """From a list of the images' numbers, as in Flowers-102's setid.mat."""
    numbered = documents.by_number(origin, sources)
    rows = []
    for line, value in enumerate(values, 1):
        number = cells.as_index(str(value))
        if number is not None:
            name = numbered.get(number) or documents.absent_image(number)
            rows.append(Row(line=line, image=name, label=""))
    return rows


def _split_column_notes(table: SampleTable) -> list[str]:
    for index, name in table.other_columns().items():
        values = sorted(set(table.values(index)))
        if 1 < len(values) <= _MAX_SPLITS and not cells.is_label_heading(name):
            return [
                f"all of {table.origin} was selected, though its column {name} has the values "
                f"{examples(values)}. To keep one, set `select_where`, as to {name}={values[-1]}"
            ]
    return []


def _rows_where(table: SampleTable, where: str) -> tuple[list[TableRow], list[str]]:
    """`where` is COLUMN=VALUE, or a value that only one column has."""
    column, _, wanted = (part.strip() for part in where.rpartition("="))
    searched = [table.other_column(column, "select_where")] if column else table.other_columns()
    values = {index: sorted(set(table.values(index))) for index in searched}
    having = [index for index in values if _plain(wanted) in map(_plain, values[index])]
    if len(having) > 1:
        raise UserError(
            f"{table.origin} has '{wanted}' in several columns. "
            f"Name one in `select_where`, as in {table.columns[having[0]]}={wanted}."
        )
    if not having:
        raise UserError(
            f"{table.origin} has no row with '{wanted}'. Correct `select_where`; beside the names "
            "the file has" + (":" if values else " nothing."),
            [f"column {table.columns[index]}: {examples(values[index], 6)}" for index in values],
        )
    [index] = having
    others = [value for value in values[index] if _plain(value) != _plain(wanted)]
    fitting = set(values[index]) - set(others)
    chosen = [row for row in table.rows if row.cell(index) in fitting]
    note = f"rows of {table.origin} with other values were not selected: {examples(others, 6)}"
    return chosen, [note] if others else []


def _plain(value: str) -> str | int:
    index = cells.as_index(value)
    return cells.folded(value).rstrip(".") if index is None else index


def _selects_nothing(origin: str) -> UserError:
    return UserError(
        f"{origin} names no file of the source, so `select` leaves nothing. Check that it belongs "
        "to this dataset. If it goes by ids, give the file that has each id's image as `image_ids`."
    )
