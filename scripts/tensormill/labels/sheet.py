"""Reading a file about images, whatever its separator, header and order of columns.

The dataset's own file names settle the layout: the right cut is the one that finds them.
"""

from dataclasses import dataclass, field
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.image_io.formats import image_suffix
from tensormill.image_io.image_finder import ImageFinder
from tensormill.labels import cells
from tensormill.labels.splitting import (
    Splitter,
    after_file_name,
    by_spaces,
    numbered_lines,
    splitters,
)
from tensormill.labels.table import Table

SEVERAL = "\x1f"  # between the values of a cell that holds a list
_TRIAL_LINES = 2000
_MOST_COLUMNS = 64  # in which image names are looked for
_TOP_LINES = 20  # a header is looked for among these
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class Sheet:
    origin: str
    header: list[str]  # empty if there is none
    body: list[Line]
    image: int  # the column that names the images
    notes: list[str] = field(default_factory=list)

    def column(self, place: int) -> list[str]:
        return [cell(row, place) for _, row in self.body]

    def other_columns(self) -> dict[int, str]:
        """Those that hold anything, each with its heading or its number."""
        filled = {place for _, row in self.body for place, value in enumerate(row) if value}
        return {c: cell(self.header, c) or str(c + 1) for c in sorted(filled - {self.image})}

    def find(self, wanted: str) -> int:
        """A column by its heading or its number."""
        names = self.other_columns()
        for place, name in names.items():
            if cells.folded(wanted) in (cells.folded(name), str(place + 1)):
                return place
        listed = examples(list(names.values()), 12) or "only the images' names"
        remedy = did_you_mean(wanted, names.values()) or f" It has: {listed}."
        raise UserError(f"{self.origin} has no column '{wanted}'.{remedy}")


def cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def sheet_of_table(table: Table, finder: ImageFinder, image: int | None = None) -> Sheet | None:
    """None if it names no image. `image` is the column that does, if that is known."""
    body = [(number, list(map(_as_text, row))) for number, row in table.rows]
    if image is None:
        image, _ = _best_column([table.columns, *(row for _, row in body)], finder)
    return None if image is None else Sheet(table.origin, table.columns, body, image, table.notes)


def _as_text(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(one, list | dict) for one in value):
        return SEVERAL + SEVERAL.join(map(_as_text, value))
    if value is None or isinstance(value, list | dict):
        return ""
    return cells.clean(str(int(value) if isinstance(value, bool) else value))


def sheet_of_text(
    origin: str, text: str, finder: ImageFinder, column: str | None, least: int = 2
) -> Sheet | None:
    """None if no line of `least` cells names an image. `column` is one that the user named."""
    lines = numbered_lines(origin, text)
    if not lines:
        raise UserError(f"{origin} is empty. Give it a line for each image.")
    trial = lines[:_TOP_LINES] + lines[_TOP_LINES :: len(lines) // _TRIAL_LINES + 1]
    cuts = [*splitters(text), *[lambda line: [cells.clean(line)]] * (least == 1)]
    layout = _best_layout(cuts, trial, finder, least) or _best_layout(cuts, lines, finder, least)
    if layout is None:
        return None
    split, image = layout
    header, titles, body = _sections([(n, split(one)) for n, one in lines], image, finder, column)
    if split is after_file_name and image == 0 and _has_spaced_columns(header, body, column):
        header = [word for one in header for word in by_spaces(one)]
        body = [(number, [row[0], *by_spaces(row[1])]) for number, row in body]
    skipped = [f"{number} ({' '.join(row).strip()[:40]})" for number, row in titles]
    note = f"{counted(len(titles), 'line')} of {origin} taken for a title or comment"
    return Sheet(origin, header, body, image, [f"{note}: {examples(skipped)}"] * bool(titles))


def _has_spaced_columns(header: list[str], body: list[Line], column: str | None) -> bool:
    """Whether what follows each name is several columns, and not a label such as `sea lion`."""
    if any(len(row) != 2 for _, row in body):
        return False
    rests = [row[1].split() for _, row in body]
    if len(widths := set(map(len, rests))) > 1 or (width := widths.pop()) < 2:
        return False
    if len(cell(header, 1).split()) == width and not cells.is_label_heading(header[1]):
        return True
    if column and column.isdecimal() and int(column) > 2:
        return True
    columns = list(zip(*rests, strict=True))
    numeric = [all(map(cells.is_numeric, one)) for one in columns]
    # "zone 1" and "zone 2" are names, and Kaggle's boxes follow a wnid.
    is_one_name = len(set(columns[0])) == 1 or cells.leading_wnid(columns[0][0])
    return numeric[0] or (any(numeric) and not is_one_name)


def _best_layout(
    cuts: list[Splitter], lines: list[tuple[int, str]], finder: ImageFinder, least: int
) -> tuple[Splitter, int] | None:
    """The splitter and the column that name the most images."""
    best, best_score = None, (0, 0, False)
    for split in cuts:
        rows = [row for _, line in lines if len(row := split(line)) >= least]
        column, score = _best_column(rows, finder)
        if column is not None and score > best_score:
            best, best_score = (split, column), score
    return best


def _best_column(
    rows: list[list[str]], finder: ImageFinder
) -> tuple[int | None, tuple[int, int, bool]]:
    best, best_score = None, (0, 0, False)
    for column in range(min(max(map(len, rows), default=0), _MOST_COLUMNS)):
        names = [cell(row, column) for row in rows]
        found = {name for name in set(names) if name and finder.find(name)}
        # Where images are called 1.jpg, 2.jpg, ... any column of numbers names some.
        headed = any(map(cells.is_image_heading, names[:_TOP_LINES]))
        score = (sum(bool(image_suffix(name)) for name in found), len(found), headed)
        if found and score > best_score:
            best, best_score = column, score
    return best, best_score


def _sections(
    table: list[Line], image: int, finder: ImageFinder, column: str | None
) -> tuple[list[str], list[Line], list[Line]]:
    """The header (empty if there is none), the title and comment lines, and the entries."""

    def names_an_image(row: list[str]) -> bool:
        name = cell(row, image)
        return bool(name) and (finder.find(name) is not None or bool(image_suffix(name)))

    def is_header(row: list[str]) -> bool:
        named = column is not None and cells.folded(column) in map(cells.folded, row)
        known = cells.is_image_heading(cell(row, image)) or any(map(cells.is_label_heading, row))
        return len(row) > 1 and (named or known)

    first = next(place for place, (_, row) in enumerate(table) if names_an_image(row))
    headers = [place for place in range(min(first, _TOP_LINES)) if is_header(table[place][1])]
    header = table[headers[-1]][1] if headers else []
    # With no extensions, entries for absent images look like titles but for their digits.
    start = headers[-1] + 1 if headers else first
    while not headers and start and _is_like(table[start - 1][1], table[first][1], image):
        start -= 1
    titles: list[Line] = []
    body: list[Line] = []
    for place, (number, row) in enumerate(table):
        if row == header:  # joined files repeat it
            continue
        is_comment = row[0].startswith(("#", "//")) and not finder.find(cell(row, image))
        (titles if place < start or is_comment else body).append((number, row))
    return header, titles, body


def _is_like(row: list[str], entry: list[str], image: int) -> bool:
    name, known = cell(row, image), entry[image]
    return len(row) == len(entry) and not image_suffix(known) and any(map(str.isdigit, name))
