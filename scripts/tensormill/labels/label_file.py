"""Reading a table of images and labels, whatever its separator, header and order of columns.

The dataset's own file names settle the layout: the right cut is the one that finds them.
"""

from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, did_you_mean, examples
from tensormill.exports.labels import Row
from tensormill.labels import cells
from tensormill.labels.splitting import Splitter, is_bracketed, numbered_lines, splitters
from tensormill.pictures.formats import image_suffix
from tensormill.pictures.image_finder import ImageFinder

_TRIAL_LINES = 2000
_MOST_COLUMNS = 64
_TOP_LINES = 20  # a header is looked for among these
Line = tuple[int, list[str]]


@dataclass(frozen=True)
class LabelTable:
    rows: list[Row]
    notes: list[str]


def read_label_table(origin: str, text: str, finder: ImageFinder, column: str | None) -> LabelTable:
    if is_bracketed(text):
        raise UserError(
            f"{origin} is JSON or Python, not a table. Give a line for each image: NAME LABEL."
        )
    lines = numbered_lines(origin, text)
    if not lines:
        raise UserError(f"{origin} is empty. Give it a line for each image: NAME LABEL.")
    trial = lines[:_TOP_LINES] + lines[_TOP_LINES :: len(lines) // _TRIAL_LINES + 1]
    layout = _best_layout(text, trial, finder) or _best_layout(text, lines, finder)
    if layout is None:
        raise _names_no_image(origin, lines)
    split, image = layout
    table = [(number, split(line)) for number, line in lines]
    header, titles, body = _sections(table, image, finder, column)
    label = _label_column(origin, header, body, image, column)
    _refuse_spilled_cells(origin, header, body, max(image, label))
    rows = [Row(line=n, image=_cell(row, image), label=_cell(row, label)) for n, row in body]
    skipped = [f"{number} ({' '.join(row).strip()[:40]})" for number, row in titles]
    note = f"{counted(len(titles), 'line')} of {origin} taken for a title or comment"
    return LabelTable(rows, [f"{note}: {examples(skipped)}"] if titles else [])


def _cell(row: list[str], column: int) -> str:
    return row[column] if column < len(row) else ""


def _best_layout(
    text: str, lines: list[tuple[int, str]], finder: ImageFinder
) -> tuple[Splitter, int] | None:
    """The splitter and the column that name the most images."""
    best, best_score = None, (0, 0, False)
    for split in splitters(text):
        rows = [row for _, line in lines if len(row := split(line)) > 1]
        for column in range(min(max(map(len, rows), default=0), _MOST_COLUMNS)):
            names = [_cell(row, column) for row in rows]
            found = {name for name in set(names) if name and finder.find(name)}
            # Where images are called 1.jpg, 2.jpg, ... any column of numbers names some.
            headed = any(map(cells.is_image_heading, names[:_TOP_LINES]))
            score = (sum(bool(image_suffix(name)) for name in found), len(found), headed)
            if found and score > best_score:
                best, best_score = (split, column), score
    return best


def _names_no_image(origin: str, lines: list[tuple[int, str]]) -> UserError:
    if all(cells.as_index(line.strip()) is not None for _, line in lines):
        return UserError(
            f"{origin} has labels but no image names, and their order cannot be trusted. If it is "
            "ImageNet's ground truth, name the whole devkit: its ids are not class indexes."
        )
    number, line = lines[min(1, len(lines) - 1)]
    return UserError(
        f"{origin} has no line with both an image of the dataset and a label (line {number} is "
        f"'{line[:80]}'). Check that it belongs to this dataset."
    )


def _sections(
    table: list[Line], image: int, finder: ImageFinder, column: str | None
) -> tuple[list[str], list[Line], list[Line]]:
    """The header (empty if there is none), the title and comment lines, and the entries."""

    def names_an_image(row: list[str]) -> bool:
        name = _cell(row, image)
        return bool(name) and (finder.find(name) is not None or bool(image_suffix(name)))

    def is_header(row: list[str]) -> bool:
        named = column is not None and cells.folded(column) in map(cells.folded, row)
        known = cells.is_image_heading(_cell(row, image)) or any(map(cells.is_label_heading, row))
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
        is_comment = row[0].startswith(("#", "//")) and not finder.find(_cell(row, image))
        (titles if place < start or is_comment else body).append((number, row))
    return header, titles, body


def _is_like(row: list[str], entry: list[str], image: int) -> bool:
    name, known = _cell(row, image), entry[image]
    return len(row) == len(entry) and not image_suffix(known) and any(map(str.isdigit, name))


def _label_column(
    origin: str, header: list[str], body: list[Line], image: int, wanted: str | None
) -> int:
    width = min(max(len(row) for _, row in body), _MOST_COLUMNS)
    filled = [c for c in range(width) if c != image and any(_cell(row, c) for _, row in body)]
    names = {c: _cell(header, c) or str(c + 1) for c in filled}
    if wanted is not None:
        for column, name in names.items():
            if cells.folded(wanted) in (cells.folded(name), str(column + 1)):
                return column
        remedy = did_you_mean(wanted, names.values()) or f" It has: {', '.join(names.values())}."
        raise UserError(f"{origin} has no column '{wanted}'.{remedy}")
    if not filled:
        raise UserError(f"{origin} names images but gives no labels. Add a column of them.")
    candidates = [c for c in filled if cells.is_label_heading(_cell(header, c))] or filled
    if len(candidates) > 1 and not header:  # a few longer rows are a flaw, not a column
        usual = [c for c in candidates if 2 * sum(bool(_cell(r, c)) for _, r in body) > len(body)]
        candidates = usual or candidates
    if (
        len(candidates) > 1
        and (numbers := _numbers_for_names(header, body, candidates)) is not None
    ):
        return numbers
    if len(candidates) > 1:
        raise UserError(
            f"{origin} has several columns that could hold the labels: "
            f"{', '.join(names[c] for c in candidates)}. Name one as `label_column`."
        )
    return candidates[0]


def _numbers_for_names(header: list[str], body: list[Line], columns: list[int]) -> int | None:
    """Of `label` and `class_name` that say the same, the one with the numbers."""
    values = {column: [_cell(row, column) for _, row in body] for column in columns}
    numeric = [c for c in columns if all(cells.as_index(v) is not None for v in values[c] if v)]
    together = len(set(zip(*values.values(), strict=True)))
    agree = all(len(set(column)) == together for column in values.values())
    headed = all(cells.is_label_heading(_cell(header, column)) for column in columns)
    return numeric[0] if headed and agree and len(numeric) == 1 else None


def _refuse_spilled_cells(origin: str, header: list[str], body: list[Line], last: int) -> None:
    """An unquoted `1,000` or `tench, Tinca tinca` would otherwise be cut short in silence."""
    widths = sorted(_filled_width(row) for _, row in body)
    usual = max(_filled_width(header) or widths[len(widths) // 2], last + 1)
    for number, row in body:
        if _filled_width(row) > usual:
            raise UserError(
                f"{origin}: line {number} has more cells than the {usual} of the others. "
                "Put quotes around a value that holds the separator."
            )


def _filled_width(row: list[str]) -> int:
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)
