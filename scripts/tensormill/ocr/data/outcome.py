"""The verdict on one line, the reasons that it can have, and a split's tally of them."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

USED = "used"
ALTERED = "altered"
IMPOSSIBLE = "impossible"
DROPPED = "dropped"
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

# Training takes a line with one of these, but learns nothing from it.
_TEACH_NOTHING = frozenset((TRANSPARENT, FLAT, ALL_IGNORED, NO_AREA, ALL_CROSSED))
_SAMPLE_COUNT = 48  # for the model check


class Flaw(NamedTuple):
    verdict: str
    reason: str
    detail: str = ""
    is_fatal: bool = False  # training stops here, and does not swap the line for another


class KeptLine(NamedTuple):
    """A line as fixed/ has it."""

    label: str
    paths: tuple[str, ...] = ()  # training draws one of several
    data: bytes = b""  # the image itself, if it is in a database or was repaired
    size: tuple[int, int] = (0, 0)


class LineOutcome(NamedTuple):
    line: int
    flaws: tuple[Flaw, ...]
    image: str = ""  # as written
    label: str = ""  # as meant
    trained_as: str = ""
    digests: tuple[bytes, ...] = ()  # of its images
    looked_at: tuple[str, ...] = ()  # the paths that its verdict depends on
    kept: KeptLine | None = None

    @property
    def verdict(self) -> str:
        if not self.flaws:
            return USED
        return max((flaw.verdict for flaw in self.flaws), key=VERDICTS.index)


@dataclass
class FlawedLines:
    """The lines that share one flaw."""

    example: Flaw  # the first, or the first that is fatal
    where: str  # of the example
    lines: int = 0
    repaired: int = 0


@dataclass
class SplitTally:
    verdicts: Counter[str] = field(default_factory=Counter)
    flawed: dict[tuple[str, str], FlawedLines] = field(default_factory=dict)  # by verdict, reason
    characters: Counter[str] = field(default_factory=Counter)  # of the lines that fixed/ keeps
    teaching: int = 0  # lines that training learns something from
    teaching_once_fixed: int = 0
    kept: int = 0
    longest_label: int = 0
    longest_dropped_run: int = 0
    samples: list[KeptLine] = field(default_factory=list)  # drawn evenly from the lines kept
    images: "hashlib._Hash" = field(default_factory=hashlib.sha256)
    _dropped_run: int = 0
    _random: random.Random = field(default_factory=lambda: random.Random(0))

    def has_reason(self, *reasons: str) -> bool:
        return any(reason in reasons for _, reason in self.flawed)

    def add(self, file: str, outcomes: list[LineOutcome], count_characters: bool) -> None:
        for outcome in outcomes:
            verdict = outcome.verdict
            self.verdicts[verdict] += 1
            self._dropped_run = self._dropped_run + 1 if verdict == DROPPED else 0
            if outcome.flaws:
                self._add_flawed(file, outcome, verdict)
            else:
                self.teaching += 1
                self.teaching_once_fixed += 1
            if outcome.kept:
                self._add_kept(outcome.kept)
        self.images.update(b"".join(digest for outcome in outcomes for digest in outcome.digests))
        if count_characters and outcomes:
            labels = [outcome.kept.label for outcome in outcomes if outcome.kept]
            self.characters.update("".join(labels))
            longest = max(len(outcome.label) for outcome in outcomes)
            self.longest_label = max(self.longest_label, longest)

    def _add_flawed(self, file: str, outcome: LineOutcome, verdict: str) -> None:
        self.longest_dropped_run = max(self.longest_dropped_run, self._dropped_run)
        useless = [flaw for flaw in outcome.flaws if flaw.reason in _TEACH_NOTHING]
        if verdict in (USED, ALTERED) and not useless:
            self.teaching += 1
        # fixed/ repairs such a flaw unless it is a mere note.
        if outcome.kept and all(flaw.verdict != USED for flaw in useless):
            self.teaching_once_fixed += 1
        for flaw in outcome.flaws:
            key = (flaw.verdict, flaw.reason)
            if key not in self.flawed:
                self.flawed[key] = FlawedLines(flaw, f"{file}:{outcome.line}")
            group = self.flawed[key]
            if flaw.is_fatal and not group.example.is_fatal:
                group.example = flaw
                group.where = f"{file}:{outcome.line}"
            group.lines += 1
            if outcome.kept:
                group.repaired += 1

    def _add_kept(self, kept: KeptLine) -> None:
        """Reservoir sampling."""
        self.kept += 1
        if len(self.samples) < _SAMPLE_COUNT:
            self.samples.append(kept)
            return
        index = int(self._random.random() * self.kept)
        if index < _SAMPLE_COUNT:
            self.samples[index] = kept
