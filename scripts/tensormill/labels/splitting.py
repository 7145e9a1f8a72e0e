"""The ways in which a line of a label file or a class list may be cut into cells."""

import csv
import re
from collections.abc import Callable

from tensormill.core.errors import UserError
from tensormill.image_io.formats import IMAGE_SUFFIX
from tensormill.labels.cells import clean

Splitter = Callable[[str], list[str]]
MAX_LINE_LENGTH = 4000
_AFTER_FILE_NAME = re.compile(rf"(?i)(.*?{IMAGE_SUFFIX}[\"']?)[:\uff1a]?\s+(.*)")
_OPENING = re.compile(
    r"""(?mx)
    ^ [ \t]* ([\w.]+ [ \t]* [=:] [ \t]*)? ( [\[{(]+ \s* u? ["'\u201c] \S | \{ \s* \d+ \s* : )
    | ^ [ \t]* [\w.]+ [ \t]* (= [ \t]* [\[{(] | : [ \t]* [\[{] [ \t]* $)
    | \A \s* ( [\[{] [ \t]* (//.*|\#.*)? $ | \[ [^\]\n]* , | \[+ \s* \{ )
    """
)
_TOP_CHARACTERS = 2000


def is_bracketed(text: str) -> bool:
    """Whether it opens as JSON or Python does. Cut into lines, its brackets would be entries."""
    return _OPENING.search(text[:_TOP_CHARACTERS]) is not None


def numbered_lines(origin: str, text: str) -> list[tuple[int, str]]:
    """Without blank lines, rules, and the `sep=;` that is meant for Excel."""
    lines = list(enumerate(text.split("\n"), 1))
    if long := next((number for number, line in lines if len(line) > MAX_LINE_LENGTH), None):
        raise UserError(
            f"{origin}: line {long} has over {MAX_LINE_LENGTH:,} characters. Give one entry a line."
        )
    empty = re.compile(r"[\s,;|\"=:-]*|\"?sep=.\"?[\s,;]*|```\w*")
    return [(number, line) for number, line in lines if not empty.fullmatch(line)]


def splitters(text: str) -> list[Splitter]:
    """Those that could apply to `text`, the likeliest first."""
    return [*delimited_splitters(text), after_file_name, by_spaces]


def delimited_splitters(text: str) -> list[Splitter]:
    return [_by(delimiter) for delimiter in "\t,;|\uff0c\uff1b" if delimiter in text]


def _by(delimiter: str) -> Splitter:
    def split(line: str) -> list[str]:
        # A line at a time, so that one stray quote cannot swallow the rows after it.
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if len(cells) == 1 and delimiter in cells[0]:  # Excel quotes a row that it did not split
            cells = next(csv.reader(cells, delimiter=delimiter, skipinitialspace=True))
        return [clean(cell) for cell in cells]

    return split


def after_file_name(line: str) -> list[str]:
    """Both the name and the label may hold spaces."""
    named = _AFTER_FILE_NAME.fullmatch(line.strip())
    return [clean(cell) for cell in (named.groups() if named else line.split(None, 1))]


def by_spaces(line: str) -> list[str]:
    return [clean(cell) for cell in line.split()]
