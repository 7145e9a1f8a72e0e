"""A text for each sample: a clip's transcript, or the words in an image."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.exports.labels import Row
from tensormill.tables import cells
from tensormill.tables.dialects import TextFile
from tensormill.tables.names import NameMatcher
from tensormill.tables.sample_table import SampleTable, best_name_column, read_free_text
from tensormill.tables.table import (
    Table,
    filled_width,
    fits_width,
    of_json,
    read_json,
    uneven_rows,
    usual_width,
)

TEXT_HEADINGS = ("text", "sentence", "transcript", "transcription", "words", "文本")
_HEADINGS = (*TEXT_HEADINGS, "label", "gt")
_LINES_TO_TRY = 20
_ICDAR_LINE = re.compile(r'([^\s",]+), "((?:[^"\\]|\\["\\])*+)"\s*')


@dataclass(frozen=True)
class Transcripts:
    by_sample: dict[int, str]
    unmatched: list[Row]  # about no sample
    notes: list[str]

    @property
    def absent(self) -> list[str]:
        """The names that no sample has."""
        return list(dict.fromkeys(row["image"] for row in self.unmatched))


def read_transcripts(
    file: TextFile, matcher: NameMatcher, column: str | None, remedy: str
) -> tuple[list[Row], list[str]] | None:
    """The file's rows, and notes on it. None if it names no sample.

    `column` is the one that the user named. `remedy` says how to choose one.
    """
    _, first_line = next(file.filled_lines(), (0, ""))
    if first_line.lstrip().startswith(("{", "[{")) or first_line.strip() == "[":
        rows = _json_rows(of_json(file.origin, read_json(file)), matcher, column, remedy)
        return None if rows is None else (rows, [])
    table = read_free_text(_with_usual_quotes(file), matcher, (*_HEADINGS, column or ""))
    if table is None:
        _refuse_bare_names(file, matcher)
        return None
    index = _named_column(table, column)
    if index is None:
        index = _only_other_column(table, remedy)
    _refuse_uneven_rows(table, index)
    rows = [
        Row(line=row.line, image=row.cell(table.name_column), label=row.cell(index).strip())
        for row in table.rows
    ]
    return rows, table.notes


def match_transcripts(
    origin: str, rows: Iterable[Row], matcher: NameMatcher, notes: list[str]
) -> Transcripts:
    matched = matcher.match(origin, rows)
    by_sample, conflicts = {}, []
    for sample, (first, *others) in matched.by_sample.items():
        by_sample[sample] = first["label"]
        conflicts += [
            f"line {row['line']}: {matcher.sources[sample]} has another transcript already"
            for row in others
            if row["label"] != first["label"]
        ]
    if conflicts:
        raise UserError(f"{origin} must give each sample one text. Correct these:", conflicts)
    return Transcripts(by_sample, matched.unmatched, notes)


def _with_usual_quotes(file: TextFile) -> TextFile:
    """ICDAR's lists of words have a backslash before a quotation mark, where CSV doubles it."""
    if not all(_ICDAR_LINE.fullmatch(line) for _, line in file.filled_lines()):
        return file
    text = re.sub(r'\\(["\\])', lambda mark: mark[1].replace('"', '""'), "".join(file.lines()))
    return TextFile.of_text(file.origin, text)


def _refuse_bare_names(file: TextFile, matcher: NameMatcher) -> None:
    lines = [line.strip() for _, line in islice(file.filled_lines(), _LINES_TO_TRY)]
    if 2 * sum(matcher.find(line) is not None for line in lines) > len(lines):
        raise UserError(
            f"{file.origin} lists names with no texts. Put a tab and its text after each name."
        )


def _named_column(table: Table, column: str | None) -> int | None:
    return table.column(column, "label_column") if column else table.find(*_HEADINGS)


def _json_rows(
    table: Table, matcher: NameMatcher, column: str | None, remedy: str
) -> list[Row] | None:
    records = list(table.rows)
    as_text = [[cells.clean(str(value)) for value in row.cells] for row in records]
    name_column, _ = best_name_column([table.columns, *as_text], matcher)
    if name_column is None:
        return None
    index = _named_column(table, column)
    if index is None and len(table.columns) != 2:
        raise UserError(f"{table.origin} has the columns {examples(table.columns, 12)}. {remedy}.")
    if index is None:
        index = 1 - name_column
    return [
        Row(line=row.line, image=texts[name_column], label=str(row.cells[index]).strip())
        for row, texts in zip(records, as_text, strict=True)
        if row.cells[index] is not None
    ]


def _only_other_column(table: SampleTable, remedy: str) -> int:
    others = table.other_columns()
    if len(others) <= 1:
        return min(others, default=table.name_column + 1)
    if table.header:
        headings = examples(table.header[: filled_width(table.header)], 12)
        raise UserError(f"{table.origin} has the columns {headings}. {remedy}.")
    raise UserError(
        f"{table.origin} has more than a name and a text on these lines. If a text holds the "
        f"separator, put quotes around it. {remedy}, if there are several:",
        [
            f"line {row.line}: {(table.delimiter or ' ').join(row.cells)[:80]}"
            for row in table.rows
            if sum(map(bool, row.cells)) > 2
        ],
    )


def _refuse_uneven_rows(table: SampleTable, text_column: int) -> None:
    """A text with an unquoted separator would otherwise be cut short."""
    if table.delimiter is None:
        return
    width = filled_width(table.header) or usual_width(table.rows)
    width = max(width, text_column + 1, table.name_column + 1)
    if uneven := [row for row in table.rows if not fits_width(row.cells, width)]:
        raise uneven_rows(table.origin, width, table.delimiter, uneven)
