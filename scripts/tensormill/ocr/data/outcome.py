"""The verdict on one line, and the reasons that it can have."""

from collections.abc import Callable
from typing import Any, NamedTuple

USED, ALTERED, IMPOSSIBLE, DROPPED = "used", "altered", "impossible", "dropped"
VERDICTS = (USED, ALTERED, IMPOSSIBLE, DROPPED)  # from best to worst

# Of the line
BOM = "byte-order mark"
CRLF = "CRLF"
CR_ONLY = "CR line ends"
UTF16 = "UTF-16"
NOT_UTF8 = "not UTF-8"
BLANK_LINE = "blank line"
WRONG_DELIMITER = "wrong delimiter"
DELIMITER_IN_LABEL = "delimiter in label"
NO_LABEL = "no label"
NO_SIZE = "no width and height"
RATIO = "ratio_list takes none"
NOT_COUNTED = "counted from 0"
# Of its image
ADDRESS = "address, not fetched"
BACKSLASHES = "backslashes"
WRONG_FOLDER = "wrong folder"
MISSPELT_PATH = "case, quotes or spaces in path"
MISSING = "missing image"
BROKEN = "broken image"
TRANSPARENT = "transparent image"
FLAT = "image of one colour"
SHARED = "also in Eval"
# Of its label
EMPTY_LABEL = "empty label"
TOO_LONG = "label too long"
UNKNOWN = "unknown characters"
LOWER_CASED = "lower-cased"
TOO_FEW_STEPS = "too few time steps"
NO_CLASS = "not in label_list"
BAD_BOXES = "malformed boxes"
NO_BOXES = "no boxes"
ALL_IGNORED = "every box ignored"
BOX_OUTSIDE = "box outside image"
NO_AREA = "no box has an area"
CROSSED = "crossed corners"
ALL_CROSSED = "crossed corners in every box"

# Though training takes the line.
TEACH_NOTHING = frozenset((TRANSPARENT, FLAT, ALL_IGNORED, NO_AREA, ALL_CROSSED))


class Flaw(NamedTuple):
    verdict: str
    reason: str
    detail: str = ""
    is_fatal: bool = False  # training stops here, and does not swap the line for another


class Kept(NamedTuple):
    """A line as fixed/ has it."""

    label: str
    paths: tuple[str, ...] = ()  # training draws one of several
    data: bytes = b""  # the image itself, if it is in a database or was repaired
    size: tuple[int, int] = (0, 0)


class Outcome(NamedTuple):
    line: int
    flaws: tuple[Flaw, ...]
    image: str = ""  # as written
    label: str = ""  # as meant
    trained_as: str = ""
    kept: Kept | None = None
    digests: tuple[bytes, ...] = ()
    looked_at: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        if not self.flaws:
            return USED
        return max((flaw.verdict for flaw in self.flaws), key=VERDICTS.index)


def packed(check: Callable[[list[Any]], list[Outcome]], chunk: list[Any]) -> list[Any]:
    """A chunk's outcomes as plain tuples, which pass between processes several times quicker."""
    return [(one[:5], one.kept and one.kept[:], one[6:]) for one in check(chunk)]


def unpacked(rows: list[Any]) -> list[Outcome]:
    new = tuple.__new__
    return [new(Outcome, (*head, kept and new(Kept, kept), *tail)) for head, kept, tail in rows]
