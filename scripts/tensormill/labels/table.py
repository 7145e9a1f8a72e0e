"""Tables whose cells are free text: TSV, CSV and JSON Lines. No row is ever passed over."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.labels.cells import MAX_FILE_BYTES, clean, folded

Line = tuple[int, list[Any]]  # its number, and its cells
_DELIMITERS = "\t,;|"
_LINES_TO_JUDGE = 50
_AS_A_SPREADSHEET_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')

csv.field_size_limit(MAX_FILE_BYTES)


@dataclass
class Table:
    origin: str
    columns: list[str]  # their numbers from 1, where there are no headings
    rows: list[Line]
    notes: list[str] = field(default_factory=list)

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
        if (place := self.find(name)) is not None:
            return place
        if name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return int(name) - 1
        remedy = did_you_mean(name, self.columns) or f" It has {examples(self.columns, 12)}."
        raise UserError(f"{self.origin} has no column '{name}', which `{key}` names.{remedy}")


def read_delimited(
    origin: str, text: str, is_csv: bool, is_header: Callable[[Sequence[str]], bool]
) -> Table:
    """Quotes are text where tabs or bars part the cells, unless `is_csv` or the headings say so."""
    delimiter, header = _delimiter_and_header(text, is_header)
    first = text.split("\n", header)[header - 1] if header else ""
    quoted = delimiter in ",;" or (is_csv and delimiter != "|") or first.startswith('"')
    try:
        lines = list(_lines(text, delimiter, quoted, f"{delimiter} " in first))
    except ValueError as error:
        raise UserError(
            f"{origin}: the quotes from line {error} on do not pair up. Correct them, or save the "
            "file with tabs as .tsv, where quotes are text."
        ) from None
    notes = [f"line {n} is taken for a title: {cells[0][:60]}" for n, cells in lines if n < header]
    lines = [line for line in lines if line[0] >= header]
    if not lines:
        raise UserError(f"{origin} is empty. Name a file with a sample on each row.")
    if header:
        headings = lines.pop(0)[1]
        notes += [f"line {n} repeats the headings" for n, cells in lines if cells == headings][:5]
        lines = [line for line in lines if line[1] != headings]
        columns = list(map(clean, headings[: _filled(headings)]))
    else:
        [(width, _)] = Counter(_filled(cells) for _, cells in lines).most_common(1)
        columns = [str(number + 1) for number in range(width)]
    width = len(columns)
    if odd := [line for line in lines if not _filled(line[1]) <= width <= len(line[1])]:
        raise UserError(
            f"{origin} has {counted(width, 'column')}, parted by {delimiter!r}. Correct these:",
            [f"line {n} has {len(cells)}: {delimiter.join(cells)[:80]}" for n, cells in odd],
        )
    rows = [(number, cells[:width]) for number, cells in lines]
    if '"' in text:  # or no cell need be searched
        notes = notes + _quoting_notes(rows, quoted)
    return Table(origin, columns, rows, notes)


def read_json(origin: str, text: str) -> Any:
    """A JSON document, or a Table of JSON Lines."""
    try:
        with suppress(json.JSONDecodeError):
            return json.loads(text)
        lines = [(n, line) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
        records, bad = [], []
        for number, line in lines:
            try:
                records.append((number, json.loads(line)))
            except json.JSONDecodeError as error:
                bad.append(f"line {number}: {error.msg}, at character {error.colno}")
    except (RecursionError, ValueError):
        raise UserError(f"{origin} is nested too deeply, or is no JSON. Check the file.") from None
    if bad:
        raise UserError(f"{origin} is neither JSON nor JSON Lines. Correct it:", bad[:20])
    return of_records(origin, records)


def of_json(origin: str, document: Any) -> Table:
    """From what `read_json` gives: JSON Lines, a list of objects, or one object."""
    if isinstance(document, Table):
        return document
    return of_records(origin, enumerate(document if isinstance(document, list) else [document], 1))


def of_records(origin: str, records: Iterable[tuple[int, Any]]) -> Table:
    numbered = list(records)
    if odd := [f"line {number}" for number, one in numbered if not isinstance(one, dict)]:
        raise UserError(f'{origin} needs an object such as {{"text": ...}} for each sample:', odd)
    columns = list(dict.fromkeys(key for _, one in numbered for key in one))
    if len(columns) > 1000:
        raise UserError(f"{origin} has over 1,000 columns. Give every sample the same keys.")
    return Table(origin, columns, [(n, list(map(one.get, columns))) for n, one in numbered])


def _delimiter_and_header(text: str, is_header: Callable[[Sequence[str]], bool]) -> tuple[str, int]:
    """And the number of the line with the headings, or 0."""
    numbered = ((n, line) for n, line in enumerate(io.StringIO(text), 1) if line.strip())
    top = list(islice(numbered, _LINES_TO_JUDGE))
    cut = {
        one: [(n, next(csv.reader([line], delimiter=one))) for n, line in top]
        for one in _DELIMITERS
    }
    for delimiter, lines in cut.items():
        for number, cells in lines:
            if sum(map(bool, cells)) > 1:  # a title has one cell, so no sample is taken for one
                if is_header(cells):
                    return delimiter, number
                break
    if top and is_header([top[0][1].strip()]) and not any(one in top[0][1] for one in _DELIMITERS):
        return "\t", top[0][0]

    def evenness(delimiter: str) -> int:
        widths = Counter(len(cells) for _, cells in cut[delimiter] if len(cells) > 1)
        return max(widths.values(), default=0)

    best = max(_DELIMITERS, key=evenness)
    return best if 2 * evenness(best) > len(top) else "\t", 0


def _lines(text: str, delimiter: str, quoted: bool, spaced: bool) -> Iterator[Line]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        quoting=quoting,
        skipinitialspace=spaced,
        strict=True,
    )
    start = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        raise ValueError(start) from None


def _filled(cells: Sequence[str]) -> int:
    """Spreadsheets add empty cells at the end."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def _quoting_notes(rows: Sequence[Line], quoted: bool) -> list[str]:
    if quoted:
        found = [str(n) for n, cells in rows if any("\n" in cell for cell in cells)]
        doubt = "with a line break inside quotes. Check that no quote is a stray one"
    else:
        found = [str(n) for n, cells in rows if any(map(_AS_A_SPREADSHEET_QUOTES.fullmatch, cells))]
        doubt = "quoted as a spreadsheet does it. The quotes are kept; in a .csv file they are not"
    return [f"{counted(len(found), 'row')} {doubt}: line {examples(found)}"] if found else []
