"""A user's file as a stream of lines, and the ways in which those are cut into cells."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.text import checked_encoding, read_lines
from tensormill.tables.cells import clean
from tensormill.tables.names import SAMPLE_SUFFIX

MAX_FILE_BYTES = 256 * 10**6
MAX_LINE_LENGTH = 4000  # where the cells are names and labels
DELIMITERS = "\t,;|\uff0c\uff1b"

_EXCEL_HINT = r"\"?sep=.\"?[\s,;]*"
_ONLY_EXCEL_HINT = re.compile(_EXCEL_HINT)
_DECORATION = re.compile(rf"[\s,;|\"=:-]*|{_EXCEL_HINT}|```\w*")
_AFTER_FILE_NAME = re.compile(rf"(?i)(.*?{SAMPLE_SUFFIX}[\"']?)[:\uff1a]?\s+(.*)")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')

csv.field_size_limit(MAX_FILE_BYTES)


class TableRow(NamedTuple):
    line: int  # on which it starts, from 1
    cells: list[Any]

    def cell(self, index: int) -> Any:
        """Empty beyond the row's end."""
        return self.cells[index] if index < len(self.cells) else ""


@dataclass(frozen=True)
class TextFile:
    origin: str  # what messages call it
    lines: Callable[[], Iterator[str]]  # each call starts at the top; they keep their line ends
    is_csv: bool = False  # by its name, or as the user says

    @classmethod
    def open(
        cls, path: Path, origin: str, encoding: str | None, remedy: str = "set its `encoding`"
    ) -> "TextFile":
        encoding = checked_encoding(path, MAX_FILE_BYTES, origin, encoding, remedy)
        return cls(origin, partial(read_lines, path, encoding), path.suffix.lower() == ".csv")

    @classmethod
    def of_text(cls, origin: str, text: str) -> "TextFile":
        return cls(origin, partial(io.StringIO, text))

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers and without their line ends."""
        for number, line in enumerate(self.lines(), 1):
            if line.strip():
                yield number, line.removesuffix("\n")

    def entry_lines(self, max_length: int = MAX_LINE_LENGTH) -> list[tuple[int, str]]:
        """The filled lines, without any that `is_decoration`."""
        entries = []
        for number, line in self.filled_lines():
            if len(line) > max_length:
                raise UserError(
                    f"{self.origin}: line {number} has over {max_length:,} characters. "
                    "Give one entry a line."
                )
            if not is_decoration(line):
                entries.append((number, line))
        return entries


@dataclass(frozen=True)
class Delimited:
    delimiter: str
    is_quoted: bool = True  # or quotation marks are part of the text
    is_spaced: bool = True  # whether spaces after a delimiter are dropped

    def cut(self, line: str) -> list[str]:
        """One line by itself, whatever its quotes."""
        [cells] = csv.reader([line], delimiter=self.delimiter, skipinitialspace=self.is_spaced)
        return cells

    def rows(self, file: TextFile) -> Iterator[TableRow]:
        """Those that hold anything. A quoted cell may go on over several lines."""
        reader = csv.reader(
            file.lines(),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.is_spaced,
            strict=True,
        )
        start = 1
        try:
            for cells in reader:
                is_hint = start == 1 and is_excel_hint(self.delimiter.join(cells))
                if any(map(str.strip, cells)) and not is_hint:
                    yield TableRow(start, cells)
                start = reader.line_num + 1
        except csv.Error:
            raise unpaired_quotes(file.origin, start) from None


class Spaced(Enum):
    """The ways to cut a line that has only spaces between its cells."""

    FIRST_WORD = "after the first word"
    FILE_NAME = "after a file name, which may hold spaces too"
    EVERY_WORD = "after every word"

    def cut(self, line: str) -> list[str]:
        if self is Spaced.EVERY_WORD:
            return line.split()
        named = _AFTER_FILE_NAME.fullmatch(line.strip()) if self is Spaced.FILE_NAME else None
        return list(named.groups()) if named else line.split(None, 1)


class WholeLine:
    def cut(self, line: str) -> list[str]:
        return [line]


Dialect = Delimited | Spaced | WholeLine


def delimited_dialects(lines: Sequence[tuple[int, str]]) -> list[Delimited]:
    """Those that could apply, the likeliest first."""
    return [Delimited(mark) for mark in DELIMITERS if any(mark in line for _, line in lines)]


def clean_cut(dialect: Dialect, line: str) -> list[str]:
    return cleaned(dialect, dialect.cut(line))


def cleaned(dialect: Dialect, row: list[str]) -> list[str]:
    return [clean(cell) for cell in split_again(dialect, row)]


def split_again(dialect: Dialect, row: list[str]) -> list[str]:
    """Excel saves a row that it did not split as one quoted cell."""
    if isinstance(dialect, Delimited) and len(row) == 1:
        [text] = row
        if dialect.delimiter in text and "\n" not in text:
            return dialect.cut(text)
    return row


def is_decoration(line: str) -> bool:
    """Whether it is a rule, a code fence, bare separators, or the `sep=;` meant for Excel."""
    return _DECORATION.fullmatch(line) is not None


def is_excel_hint(line: str) -> bool:
    return _ONLY_EXCEL_HINT.fullmatch(line) is not None


def unpaired_quotes(origin: str, line: int) -> UserError:
    return UserError(
        f"{origin}: the quotes from line {line} on do not pair up. Correct them, or save the "
        "file with tabs as .tsv, where quotes are text."
    )


def unquoted(cell: str) -> str | None:
    """What a cell holds, if it is quoted as in a CSV file."""
    quoted = _QUOTED_CELL.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else None


def is_always_quoted(file: TextFile, delimiter: str) -> bool:
    """Between tabs and bars, quotation marks are usually part of the text."""
    return delimiter not in "\t|" or (file.is_csv and delimiter == "\t")


def is_quoted_by_a_spreadsheet(file: TextFile, delimiter: str) -> bool:
    """Whether the file has quotation marks, and all of them stand where Excel or pandas puts them.

    Both quote a cell that holds a quotation mark. Excel also quotes every cell with a comma, or
    with a semicolon in some countries.
    """
    has_quotes = False
    reasons: set[str] = set()  # the commas and semicolons that alone explain a cell's quotes
    for _, line in file.filled_lines():
        if '"' not in line:
            continue
        has_quotes = True
        for cell in line.split(delimiter):
            if '"' not in cell:
                continue
            text = unquoted(cell) or ""
            marks = set(text) & set('",;')
            if not marks:
                return False
            if len(marks) == 1:
                reasons |= marks - {'"'}
    if reasons:
        for _, line in file.filled_lines():
            bare = (cell for cell in line.split(delimiter) if '"' not in cell)
            if any(mark in cell for cell in bare for mark in reasons):
                return False
    return has_quotes
