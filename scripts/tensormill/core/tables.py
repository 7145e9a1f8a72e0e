"""Tab-separated tables, in the dialect that spreadsheets, pandas and `csv` read by default."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.phrases import escape_raw_bytes

# In cells that each follow a NUL: what `_cell` or the quoting may have to deal with.
_NEEDS_CARE = re.compile(r"\0[\s'=+@-]|\r")
_HARMLESS = re.compile(r"[-\w./ ]*")


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with atomic_text(path, durable=False) as file:
        # csv quotes a lone CR only when it is told to quote everything.
        usual = csv.writer(file, delimiter="\t", lineterminator="\n")
        quoted = csv.writer(file, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        usual.writerow(header)
        for row in rows:
            cells = ["" if value is None else str(value) for value in row]
            joined = "\0" + "\0".join(cells)
            if not joined.isascii() or _NEEDS_CARE.search(joined):
                cells = [_cell(value) for value in row]
            (quoted if "\r" in joined else usual).writerow(cells)


def read_table(path: Path) -> Iterator[dict[str, str]]:
    """One of our own tables, a row at a time."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = filter(None, csv.reader(file, delimiter="\t"))
        header = next(rows, [])
        for cells in rows:
            has_quotes = "'" in "".join(cells)
            yield dict(zip(header, map(_text_of, cells) if has_quotes else cells, strict=False))


def path_of_cell(cell: str) -> str:
    """Undoes `path_cell`, and the spelling of bytes that are not UTF-8."""
    if "\\" in cell:
        cell = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), cell)
    return cell.removeprefix("./")


def path_cell(path: str) -> str:
    """A relative path that still opens the same file, and that no spreadsheet will evaluate."""
    return f"./{path}" if _is_formula(path) else path


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    # A value that has quotes before a formula gets one more too, so that it can be read back.
    return escape_raw_bytes(f"'{value}" if _is_formula(value.lstrip("'")) else value)


def _text_of(cell: str) -> str:
    """Without the quote that `_cell` puts before a formula."""
    return cell[1:] if cell and cell[0] == "'" and _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    return text.lstrip().startswith(("=", "+", "-", "@")) and not _HARMLESS.fullmatch(text)
