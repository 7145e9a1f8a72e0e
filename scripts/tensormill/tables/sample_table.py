"""Tables in which a column names samples: labels, selections, transcripts and a score's truth.

The dataset's own file names settle the layout: the right cut is the one that finds them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.tables import cells
from tensormill.tables.dialects import (
    MAX_FILE_BYTES,
    Delimited,
    Dialect,
    Spaced,
    TableRow,
    TextFile,
    WholeLine,
    clean_cut,
    cleaned,
    delimited_dialects,
    is_always_quoted,
    is_decoration,
    is_quoted_by_a_spreadsheet,
    split_again,
    unpaired_quotes,
    unquoted,
)
from tensormill.tables.names import NameMatcher, has_suffix
from tensormill.tables.table import Table, numbered_columns

LIST_MARK = "\x1f"  # before each value of a cell that holds a list
_TRIAL_LINES = 2000
_MAX_NAME_COLUMN = 64
_TOP_LINES = 20  # a header is looked for among these
_Lines = Sequence[tuple[int, str]]


@dataclass(kw_only=True)
class SampleTable(Table):
    rows: list[TableRow]
    name_column: int
    header: list[str] = field(default_factory=list)  # empty if there is none
    delimiter: str | None = None

    def values(self, index: int) -> list[str]:
        return [row.cell(index) for row in self.rows]

    def names(self) -> list[str]:
        return self.values(self.name_column)

    def heading(self, index: int) -> str:
        return self.header[index] if index < len(self.header) else ""

    def other_columns(self) -> dict[int, str]:
        """Those that hold anything but the names, each with its heading or its number."""
        filled = {index for row in self.rows for index, cell in enumerate(row.cells) if cell}
        return {index: self.columns[index] for index in sorted(filled - {self.name_column})}

    def other_column(self, name: str, key: str) -> int:
        """By its heading or its number, as the setting `key` gives it."""
        index = self.column(name, key)
        if index == self.name_column:
            raise UserError(
                f"{self.origin} has the samples' names in its column {name}. Correct `{key}`."
            )
        return index


class NameFit(NamedTuple):
    """How well a column names the samples. Greater is better."""

    with_suffix: int = 0  # where images are called 1.jpg, 2.jpg, any column of numbers names some
    found: int = 0
    is_headed: bool = False


@dataclass(frozen=True)
class _Layout:
    dialect: Dialect
    name_column: int


def of_table(
    table: Table, matcher: NameMatcher, name_column: int | None = None
) -> SampleTable | None:
    """From JSON's or MATLAB's values to text. None if the table names no sample."""
    rows = [TableRow(line, list(map(_as_text, values))) for line, values in table.rows]
    if name_column is None:
        name_column, _ = best_name_column([table.columns] + [row.cells for row in rows], matcher)
    if name_column is None:
        return None
    return _assembled(table.origin, table.columns, rows, name_column, table.notes)


def _as_text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return LIST_MARK + LIST_MARK.join(map(_as_text, value))
    return "" if isinstance(value, list | dict) else cells.clean(cells.as_text(value))


def read_values(
    file: TextFile, matcher: NameMatcher, column: str | None, min_cells: int = 2
) -> SampleTable | None:
    """A table of short values, such as labels, whose cells are cleaned.

    None if no line of `min_cells` names a sample. `column` is one that the user named.
    """
    lines = file.entry_lines()
    dialects: list[Dialect] = [*delimited_dialects(lines), Spaced.FILE_NAME, Spaced.EVERY_WORD]
    if min_cells == 1:
        dialects.append(WholeLine())
    layout = _find_layout(file.origin, lines, dialects, matcher, min_cells)
    if layout is None:
        return None
    rows = _value_rows(file, lines, layout, matcher)
    table = _with_sections(file.origin, rows, layout, matcher, _header_test(column))
    is_cut_once = layout.dialect is Spaced.FILE_NAME and layout.name_column == 0
    if is_cut_once and _has_spaced_columns(table, column):
        header = " ".join(table.header).split()
        rows = [
            TableRow(line, [name, *map(cells.clean, rest.split())])
            for line, (name, rest) in table.rows
        ]
        return _assembled(file.origin, header, rows, 0, table.notes)
    return table


def read_free_text(
    file: TextFile, matcher: NameMatcher, headings: Sequence[str]
) -> SampleTable | None:
    """A table whose cells stay as they were written. A row with one of `headings` is a header."""
    lines = file.entry_lines(MAX_FILE_BYTES)
    dialects: list[Dialect] = list(delimited_dialects(lines))
    if 2 * sum("\t" in line for _, line in lines) <= len(lines):  # or a text could take in columns
        dialects += [Spaced.FIRST_WORD, Spaced.FILE_NAME]
    layout = _find_layout(file.origin, lines, dialects, matcher, min_cells=2)
    if layout is None:
        return None
    if isinstance(layout.dialect, Delimited):
        rows = _delimited_text_rows(file, lines, layout.dialect, layout.name_column, matcher)
    else:
        rows = [TableRow(number, layout.dialect.cut(line)) for number, line in lines]
    for row in rows:
        if layout.name_column < len(row.cells):
            row.cells[layout.name_column] = cells.clean(row.cells[layout.name_column])
    table = _with_sections(file.origin, rows, layout, matcher, _header_test(*headings))
    if isinstance(layout.dialect, Spaced):
        texts = [unquoted(row.cell(1).strip()) for row in table.rows]
        if None not in texts:
            for row, text in zip(table.rows, texts, strict=True):
                row.cells[1] = text
    return table


def _find_layout(
    origin: str, lines: _Lines, dialects: list[Dialect], matcher: NameMatcher, min_cells: int
) -> _Layout | None:
    """The dialect and the column that name the most samples."""
    if not lines:
        raise UserError(f"{origin} is empty. Give it a line for each sample.")
    step = len(lines) // _TRIAL_LINES + 1
    trial = [*lines[:_TOP_LINES], *lines[_TOP_LINES::step]]
    for tried in (trial, lines):
        best, best_fit = None, NameFit()
        for dialect in dialects:
            rows = (clean_cut(dialect, line) for _, line in tried)
            column, fit = best_name_column([row for row in rows if len(row) >= min_cells], matcher)
            if column is not None and fit > best_fit:
                best, best_fit = _Layout(dialect, column), fit
        if best:
            return best
    return None


def best_name_column(rows: list[list[str]], matcher: NameMatcher) -> tuple[int | None, NameFit]:
    best, best_fit = None, NameFit()
    width = max(map(len, rows), default=0)
    for index in range(min(width, _MAX_NAME_COLUMN)):
        names = [row[index] for row in rows if index < len(row)]
        found = [name for name in set(names) if matcher.find(name)]
        is_headed = any(map(cells.is_name_heading, names[:_TOP_LINES]))
        fit = NameFit(sum(map(has_suffix, found)), len(found), is_headed)
        if found and fit > best_fit:
            best, best_fit = index, fit
    return best, best_fit


def _value_rows(
    file: TextFile, lines: _Lines, layout: _Layout, matcher: NameMatcher
) -> list[TableRow]:
    dialect = layout.dialect
    if isinstance(dialect, Delimited):
        try:
            rows = _entry_rows(file, dialect, layout.name_column, matcher)
        except UserError:
            pass  # a stray quote is no part of a label, so each line is read by itself
        else:
            return [TableRow(line, cleaned(dialect, row)) for line, row in rows]
    return [TableRow(number, clean_cut(dialect, line)) for number, line in lines]


def _delimited_text_rows(
    file: TextFile, lines: _Lines, dialect: Delimited, name_column: int, matcher: NameMatcher
) -> list[TableRow]:
    quoted_starts = sum(line.startswith('"') for _, line in lines)
    is_quoted = (
        is_always_quoted(file, dialect.delimiter)
        or 2 * quoted_starts > len(lines)
        or is_quoted_by_a_spreadsheet(file, dialect.delimiter)
    )
    rows = _entry_rows(file, replace(dialect, is_quoted=is_quoted), name_column, matcher)
    return [TableRow(line, split_again(dialect, row)) for line, row in rows]


def _entry_rows(
    file: TextFile, dialect: Delimited, name_column: int, matcher: NameMatcher
) -> list[TableRow]:
    """Quotes that take in the line of another sample are refused."""
    rows = []
    for row in dialect.rows(file):
        text = dialect.delimiter.join(row.cells)
        for line in text.split("\n")[1:]:
            inner = TableRow(row.line, clean_cut(dialect, line))
            if len(inner.cells) > 1 and matcher.find(inner.cell(name_column)):
                raise unpaired_quotes(file.origin, row.line)
        if not is_decoration(text):
            rows.append(row)
    return rows


def _header_test(*named: str | None) -> Callable[[TableRow, int], bool]:
    known = {cells.folded(name) for name in named if name and not name.isdecimal()}

    def is_header(row: TableRow, name_column: int) -> bool:
        if len(row.cells) < 2:
            return False
        return (
            cells.is_name_heading(row.cell(name_column))
            or any(map(cells.is_label_heading, row.cells))
            or not known.isdisjoint(map(cells.folded, row.cells))
        )

    return is_header


def _with_sections(
    origin: str,
    rows: list[TableRow],
    layout: _Layout,
    matcher: NameMatcher,
    is_header: Callable[[TableRow, int], bool],
) -> SampleTable:
    """Tell the entries from the header, and from titles, comments and totals."""
    name_column = layout.name_column

    def names_a_file(row: TableRow) -> bool:
        name = row.cell(name_column)
        return has_suffix(name) or matcher.find(name) is not None

    def is_remark(row: TableRow) -> bool:
        first = next(filter(None, row.cells), "")
        is_marked = row.cell(0).startswith(("#", "//"))
        is_total = cells.is_total_word(first) and not has_suffix(row.cell(name_column))
        return (is_marked or is_total) and not matcher.find(row.cell(name_column))

    start = next((index for index, row in enumerate(rows) if names_a_file(row)), 0)
    stop = next((index for index in range(len(rows), 0, -1) if names_a_file(rows[index - 1])), 0)
    known = next((row for row in rows if matcher.find(row.cell(name_column))), rows[start])
    headers = [
        index for index in range(min(start, _TOP_LINES)) if is_header(rows[index], name_column)
    ]
    header = rows[headers[-1]].cells if headers else []
    if headers:
        start = headers[-1] + 1

    entries, remarks = [], []
    for index, row in enumerate(rows):
        if row.cells == header:  # files that were joined repeat it
            continue
        if index < start:
            is_entry = not header and _is_like_entry(row, known, name_column, is_above=True)
        elif index >= stop:
            is_entry = _is_like_entry(row, known, name_column, is_above=False)
        else:
            is_entry = True
        if is_entry and not is_remark(row):
            entries.append(row)
        else:
            remarks.append(f"{row.line} ({' '.join(row.cells).strip()[:40]})")
    notes = []
    if remarks:
        count = counted(len(remarks), "line")
        notes.append(f"{count} of {origin} taken for a title or comment: {examples(remarks)}")
    table = _assembled(origin, [cells.clean(cell) for cell in header], entries, name_column, notes)
    if isinstance(layout.dialect, Delimited):
        table.delimiter = layout.dialect.delimiter
    return table


def _is_like_entry(row: TableRow, known: TableRow, name_column: int, is_above: bool) -> bool:
    """Whether a row before or after the known entries is about a sample that the source lacks."""
    name, known_name = row.cell(name_column), known.cell(name_column)
    if "/" in known_name and "/" in name and not has_suffix(known_name):
        return True
    if has_suffix(known_name):
        return "." in name and " " not in name
    if not name or name.endswith(":") or (" " in name and " " not in known_name):
        return False
    if not is_above:
        return True
    if len(row.cells) != len(known.cells) or cells.is_name_heading(name):
        return False
    if any(map(str.isdigit, known_name)) and not any(map(str.isdigit, name)):
        return False
    others = (index for index in range(len(row.cells)) if index != name_column)
    return not any(
        cells.is_numeric(known.cells[index]) and not cells.is_numeric(row.cells[index])
        for index in others
    )


def _assembled(
    origin: str, header: list[str], rows: list[TableRow], name_column: int, notes: list[str]
) -> SampleTable:
    width = max(len(header), max((len(row.cells) for row in rows), default=0))
    columns = numbered_columns(width)
    for index, heading in enumerate(header):
        columns[index] = heading or columns[index]
    return SampleTable(
        origin, columns, rows=rows, notes=notes, name_column=name_column, header=header
    )


def _has_spaced_columns(table: SampleTable, column: str | None) -> bool:
    """Whether what follows each name is several columns, and not a label such as `sea lion`."""
    if any(len(row.cells) != 2 for row in table.rows):
        return False
    rests = [rest.split() for rest in table.values(1)]
    widths = set(map(len, rests))
    if len(widths) != 1 or min(widths) < 2:
        return False
    heading = table.heading(1)
    if {len(heading.split())} == widths and not cells.is_label_heading(heading):
        return True
    if column and column.isdecimal() and int(column) > 2:
        return True
    first, *others = zip(*rests, strict=True)
    if all(map(cells.is_numeric, first)):
        return True
    # "zone 1" and "zone 2" are names, and Kaggle's boxes follow a wnid.
    if len(set(first)) == 1 or cells.leading_wnid(first[0]):
        return False
    return any(all(map(cells.is_numeric, values)) for values in others)
