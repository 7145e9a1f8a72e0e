"""Tab-separated tables, in the dialect that spreadsheets, pandas and `csv` read by default."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.phrases import escape_raw_bytes

_HARMLESS = re.compile(r"[-\w./ ]*")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic_text(path, durable=False) as file:
        # csv quotes a lone CR only when it is told to quote everything.
        usual = csv.writer(file, delimiter="\t", lineterminator="\n")
        quoted = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        usual.writerow(header)
        for row in rows:
            cells = [_cell(value) for value in row]
            (quoted if any("\r" in cell for cell in cells) else usual).writerow(cells)


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """One of our own tables, a row at a time."""
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file, delimiter="\t"):
            yield {name: _text_of(cell) for name, cell in row.items()}


def path_of_cell(cell: str) -> str:
    """Undoes `path_cell`, and the spelling of bytes that are not UTF-8."""
    raw = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), cell)
    return raw.removeprefix("./")


def path_cell(path: str) -> str:
    """A relative path that still opens the same file, and that no spreadsheet will evaluate."""
    return f"./{path}" if _is_formula(path) else path


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    if value.isascii() and value[:1].isalnum():  # as nearly all are
        return value
    # A value that has quotes before a formula gets one more too, so that it can be read back.
    return escape_raw_bytes(f"'{value}" if _is_formula(value.lstrip("'")) else value)


def _text_of(cell: str) -> str:
    """Without the quote that `_cell` puts before a formula."""
    return cell[1:] if cell and cell[0] == "'" and _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _HARMLESS.fullmatch(text)
