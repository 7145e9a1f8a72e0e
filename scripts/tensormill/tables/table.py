"""Tables in TSV, CSV, JSON and Parquet, read a row at a time. No row is passed over in silence."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size, counted, did_you_mean, examples
from tensormill.packed.features import class_names
from tensormill.tables.cells import clean, folded, is_missing, is_numeric, is_total_word
from tensormill.tables.dialects import (
    MAX_FILE_BYTES,
    Delimited,
    TableRow,
    TextFile,
    is_always_quoted,
    is_excel_hint,
    is_quoted_by_a_spreadsheet,
)

T = TypeVar("T")
MAX_LISTED = 1000  # faulty lines in one message
_DELIMITERS = "\t,;|"
_LINES_FOR_DELIMITER = 50
_TOP_ROWS = 10_000
_TOP_CHARACTERS = 2 * 10**6
_MAX_COLUMNS = 1000
_MAX_HEADING_WORDS = 3
_DECIMAL_COMMA = re.compile(r"-?[0-9]+,[0-9]+")
_WITH_DOUBLED_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')


@dataclass(frozen=True)
class Stream(Generic[T]):
    """Items that are read anew each time that they are gone through."""

    start: Callable[[], Iterator[T]]

    def __iter__(self) -> Iterator[T]:
        return self.start()


@dataclass
class Table:
    """A fault in a row is raised, and the notes are whole, only once the rows have been read."""

    origin: str
    columns: list[str]  # their numbers from 1, where there are no headings
    rows: Iterable[TableRow]
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column, in Parquet

    def find(self, *names: str) -> int | None:
        """The first of these columns that there is."""
        own = [folded(clean(name)) for name in self.columns]
        for name in names:
            if own.count(folded(name)) > 1:
                raise UserError(f"{self.origin} has two columns called {name}. Give its number.")
            if folded(name) in own:
                return own.index(folded(name))
        return None

    def column(self, name: str, key: str) -> int:
        """By its heading or its number, as the setting `key` gives it."""
        index = self.find(name)
        if index is not None:
            return index
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return int(name) - 1
        remedy = did_you_mean(name, self.columns) or f" It has {examples(self.columns, 12)}."
        raise UserError(f"{self.origin} has no column '{name}', which `{key}` names.{remedy}")


def numbered_columns(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def filled_width(cells: Sequence[str]) -> int:
    """Spreadsheets add empty cells at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def usual_width(rows: Iterable[TableRow]) -> int:
    [(width, _)] = Counter(filled_width(row.cells) for row in rows).most_common(1)
    return width


def fits_width(cells: Sequence[str], width: int) -> bool:
    return len(cells) == width or filled_width(cells) <= width <= len(cells)


def uneven_rows(origin: str, width: int, delimiter: str, rows: Iterable[TableRow]) -> UserError:
    return UserError(
        f"{origin} has {counted(width, 'column')}, parted by {delimiter!r}. Correct these:",
        [f"line {line} has {len(cells)}: {delimiter.join(cells)[:80]}" for line, cells in rows],
    )


def read_delimited(
    file: TextFile, is_header: Callable[[Sequence[str]], bool], guesses_header: bool
) -> Table:
    """With `guesses_header`, a first row that is unlike the others holds headings too."""
    delimiter, header_line = _delimiter_and_header(file, is_header)
    header_text = next(islice(file.lines(), header_line - 1, None)) if header_line else ""
    is_quoted = is_always_quoted(file, delimiter) or header_text.startswith('"')
    notes = []
    if not is_quoted and is_quoted_by_a_spreadsheet(file, delimiter):
        is_quoted = True
        notes.append("cells are quoted as a spreadsheet does it, and those quotes were removed")
    dialect = Delimited(delimiter, is_quoted, is_spaced=f"{delimiter} " in header_text)

    top = _top_rows(dialect.rows(file))
    if not top:
        raise UserError(f"{file.origin} is empty. Name a file with a sample on each row.")
    header = next((row for row in top if row.line == header_line), None)
    if header is None and guesses_header:
        header = _unknown_header(file.origin, top)
        if header:
            notes.append(
                f"line {header.line} is taken for headings: {examples(header.cells, 6)}. "
                "If it is a sample, set `header: false`"
            )
    if header:
        titles = (row for row in top if row.line < header.line)
        notes += [f"line {line} is taken for a title: {cells[0][:60]}" for line, cells in titles]
        columns = [clean(cell) for cell in header.cells[: filled_width(header.cells)]]
    else:
        columns = numbered_columns(usual_width(top))
    body = _Body(file, dialect, header, len(columns), notes)
    return Table(file.origin, columns, body, notes)


def _top_rows(rows: Iterator[TableRow]) -> list[TableRow]:
    """Those from which the columns' number and kind are judged."""
    top = []
    size = 0
    for row in islice(rows, _TOP_ROWS):
        top.append(row)
        size += sum(map(len, row.cells))
        if size > _TOP_CHARACTERS and len(top) > _LINES_FOR_DELIMITER:
            break
    return top


def _delimiter_and_header(
    file: TextFile, is_header: Callable[[Sequence[str]], bool]
) -> tuple[str, int]:
    """And the number of the line with the headings, or 0."""
    lines = (entry for entry in file.filled_lines() if not is_excel_hint(entry[1]))
    top = list(islice(lines, _LINES_FOR_DELIMITER))
    evenness = {}
    for delimiter in _DELIMITERS:
        dialect = Delimited(delimiter, is_spaced=False)
        rows = [TableRow(number, dialect.cut(line)) for number, line in top]
        first = _first_with_several_cells(rows)
        if first and is_header(first.cells):
            return delimiter, first.line
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        evenness[delimiter] = max(widths.values(), default=0)
        if delimiter == ";" and evenness[";"] == evenness[","] and _has_decimal_commas(rows):
            evenness[","] = 0
    if top:
        number, line = top[0]
        if is_header([line.strip()]) and set(line).isdisjoint(_DELIMITERS):
            return "\t", number
    best = max(evenness, key=evenness.__getitem__)
    return (best, 0) if 2 * evenness[best] > len(top) else ("\t", 0)


def _has_decimal_commas(rows: Iterable[TableRow]) -> bool:
    """Those would cut rows as evenly as the semicolons between their cells do."""
    cells = (cell for row in rows if len(row.cells) > 1 for cell in row.cells)
    return any(map(_DECIMAL_COMMA.fullmatch, cells))


def _first_with_several_cells(rows: Iterable[TableRow]) -> TableRow | None:
    """A title has one cell, so no sample is taken for one."""
    return next((row for row in rows if sum(map(bool, row.cells)) > 1), None)


def _unknown_header(origin: str, top: list[TableRow]) -> TableRow | None:
    """The first row, if its few words stand above numbers, other classes, or long sentences."""
    first = _first_with_several_cells(top) or top[0]
    below = [row for row in top if row.line > first.line and row.cells != first.cells]
    headings = [cell.strip() for cell in first.cells]
    if any(is_numeric(heading) or _is_sentence(heading) for heading in headings):
        return None
    is_sure = False
    hints = 0
    for index, heading in enumerate(headings):
        values = [row.cell(index).strip() for row in below]
        counts = Counter(value for value in values if not is_missing(value))
        if not counts or is_missing(heading):
            continue
        singles = sum(count == 1 for count in counts.values())
        holds_classes = 2 * singles < counts.total()
        if holds_classes and heading in counts:
            return None
        if all(map(is_numeric, counts)) or not singles:
            is_sure = True
        elif holds_classes or (len(counts) > 2 and all(map(_is_sentence, counts))):
            hints += 1  # a rare class, or a short text, would look the same
    if is_sure or hints > 1:
        return first
    if hints:
        raise UserError(
            f"{origin}: line {first.line} ({examples(first.cells, 6)}) could be headings or a "
            "sample. Set `header` to true or false."
        )
    return None


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > _MAX_HEADING_WORDS


@dataclass(frozen=True)
class _Body:
    """The rows of a delimited file that are samples."""

    file: TextFile
    dialect: Delimited
    header: TableRow | None
    width: int
    notes: list[str]

    def __iter__(self) -> Iterator[TableRow]:
        uneven: list[TableRow] = []
        oddly_quoted: list[str] = []
        for row in self._without_total():
            if len(row.cells) != self.width:
                if not fits_width(row.cells, self.width):
                    uneven.append(row)
                    if len(uneven) == MAX_LISTED:
                        break
                    continue
                del row.cells[self.width :]
            if self._is_oddly_quoted(row.cells):
                oddly_quoted.append(str(row.line))
            yield row
        if uneven:
            raise uneven_rows(self.file.origin, self.width, self.dialect.delimiter, uneven)
        if oddly_quoted:
            doubt = "with a line break inside quotes. Check that no quote is a stray one"
            if not self.dialect.is_quoted:
                doubt = "quoted as a spreadsheet does it. As others are not, the quotes are kept"
            self._note(
                f"{counted(len(oddly_quoted), 'row')} {doubt}: line {examples(oddly_quoted)}"
            )

    def _is_oddly_quoted(self, cells: list[str]) -> bool:
        text = "".join(cells)
        if self.dialect.is_quoted:
            return "\n" in text
        return '""' in text and any(map(_WITH_DOUBLED_QUOTES.fullmatch, cells))

    def _below_header(self) -> Iterator[TableRow]:
        header_line, headings = self.header or (0, None)
        repeats = []
        for row in self.dialect.rows(self.file):
            if row.line <= header_line:
                continue
            if row.cells == headings:  # as in files that were joined
                repeats.append(str(row.line))
            else:
                yield row
        if repeats:
            self._note(f"line {examples(repeats)} repeats the headings")

    def _without_total(self) -> Iterator[TableRow]:
        rows = self._below_header()
        last = next(rows, None)
        for row in rows:
            if last:
                yield last
            last = row
        if last and self._is_total(last):
            self._note(f"line {last.line} is taken for a total: {' '.join(last.cells)[:60]}")
        elif last:
            yield last

    def _is_total(self, last: TableRow) -> bool:
        """A last sample may have the text "Total" too. Then its label is one that others have."""
        filled = [(index, cell.strip()) for index, cell in enumerate(last.cells) if cell.strip()]
        (_, word), *figures = filled
        if self.width == 1 or not is_total_word(word):
            return False
        if not all(is_numeric(figure) for _, figure in figures):
            return False
        for index, figure in figures:
            above = (row for row in self._below_header() if row.line < last.line)
            counts = Counter(row.cell(index).strip() for row in above)
            total = sum(_number(value) * count for value, count in counts.items())
            is_sum = math.isclose(_number(figure), total) or _number(figure) == counts.total()
            if is_sum or figure not in counts:
                return True
        return not figures

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return 0


def read_json(file: TextFile) -> Any:
    """A JSON document, or a Table of JSON Lines."""
    try:
        if _is_json_lines(file):
            return of_records(file.origin, Stream(partial(_json_lines, file)))
        return json.loads("".join(file.lines()))
    except json.JSONDecodeError as error:
        raise _not_json(file.origin, [_json_fault(error.lineno, error)]) from None
    except (RecursionError, ValueError):
        raise UserError(
            f"{file.origin} is nested too deeply, or is no JSON. Check the file."
        ) from None


def _is_json_lines(file: TextFile) -> bool:
    top = [line for _, line in islice(file.filled_lines(), 2)]
    if len(top) < 2:
        return False
    try:
        json.loads(top[0])
    except json.JSONDecodeError:
        return False
    return True


def _json_lines(file: TextFile) -> Iterator[tuple[int, Any]]:
    faults = []
    for number, line in file.filled_lines():
        try:
            yield number, json.loads(line)
        except json.JSONDecodeError as error:
            faults.append(_json_fault(number, error))
            if len(faults) == MAX_LISTED:
                break
    if faults:
        raise _not_json(file.origin, faults)


def _json_fault(line: int, error: json.JSONDecodeError) -> str:
    return f"line {line}: {error.msg}, at character {error.colno}"


def _not_json(origin: str, faults: list[str]) -> UserError:
    return UserError(f"{origin} is neither JSON nor JSON Lines. Correct it:", faults)


def of_json(origin: str, document: Any) -> Table:
    """From what `read_json` gives: JSON Lines, a list of objects, or one object."""
    if isinstance(document, Table):
        return document
    records = document if isinstance(document, list) else [document]
    return of_records(origin, Stream(lambda: enumerate(records, 1)))


def of_records(origin: str, records: Stream[tuple[int, Any]]) -> Table:
    """The columns are the keys that any of the numbered records has."""
    keys: dict[str, Any] = {}
    not_objects: list[str] = []
    for number, record in records:
        if isinstance(record, dict):
            keys.update(record)
        elif len(not_objects) < MAX_LISTED:
            not_objects.append(f"line {number}")
        if len(keys) > _MAX_COLUMNS:
            raise UserError(
                f"{origin} has over {_MAX_COLUMNS:,} columns. Give every sample the same keys."
            )
    if not_objects:
        raise UserError(
            f'{origin} needs an object such as {{"text": ...}} for each sample:', not_objects
        )
    columns = list(keys)

    def rows() -> Iterator[TableRow]:
        for number, record in records:
            yield TableRow(number, list(map(record.get, columns)))

    return Table(origin, columns, Stream(rows))


def read_parquet(path: Path, origin: str) -> Table:
    from pyarrow import ArrowException, parquet

    def damaged(error: Exception) -> UserError:
        return UserError(f"{origin} is no Parquet file ({error!s:.100}). Fetch it again.")

    too_large = UserError(f"{origin} holds over {byte_size(MAX_FILE_BYTES)}. Split it.")

    def rows() -> Iterator[TableRow]:
        number, size = 0, stored_size
        try:
            with parquet.ParquetFile(path) as file:
                for batch in file.iter_batches(1024, use_threads=False):
                    size += batch.nbytes
                    if size > 2 * MAX_FILE_BYTES:  # a value that repeats is stored only once
                        raise too_large
                    for cells in zip(
                        *(column.to_pylist() for column in batch.columns), strict=True
                    ):
                        number += 1
                        yield TableRow(number, list(cells))
        except (ArrowException, OSError, ValueError) as error:
            raise damaged(error) from None

    try:
        with parquet.ParquetFile(path) as file:
            columns = file.schema_arrow.names
            names = class_names(file.schema_arrow.metadata or {})
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            stored_size = sum(group.total_byte_size for group in groups)
    except (ArrowException, OSError, ValueError) as error:
        raise damaged(error) from None
    if stored_size > MAX_FILE_BYTES:
        raise too_large
    return Table(origin, columns, Stream(rows), class_names=names)
