"""Results that a device has printed as text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensormill.core.errors import UserError
from tensormill.scoring.lazy import Array, np
from tensormill.scoring.outputs import BadResultError

JUDGED_LENGTH = 100_000  # characters of each file
_COMMENT = re.compile(r"(?m)^[ \t]*#.*$")  # as numpy.savetxt writes a header
_WORD = re.compile(r"(?i)[\W_]*(?!nan\b|inf\b|infinity\b)[^\W\d_]")
_FRACTIONS = re.compile(r"\d\.\d+\W+\d+\.\d|[:=]\s*\[?-?\d+\.\d+\s*$")
_BETWEEN_DIGITS = re.compile(r"\d,\d")
_TWO_COMMAS = re.compile(r"\d,\d+,-?\d|\d,-\d")
# No whole number is written so: 0,05 or -0,5 or 1,5e-3 or 0,123456.
_ONLY_A_FRACTION = re.compile(r"\d,0\d|-0,\d|\d,\d+[eE][-+]?\d|\d,\d{6}")


@dataclass(frozen=True)
class TextForm:
    """How one output's files are written. It is settled for all of them together."""

    has_decimal_commas: bool = False
    has_index_column: bool = False
    has_title: bool = False

    @classmethod
    def of(cls, origin: str, texts: Sequence[str], keeps_columns: bool) -> "TextForm":
        """`texts` are the first lines of some of the files."""
        texts = [_COMMENT.sub("", text) for text in texts]
        has_title = 2 * sum(_without_title(text) != text for text in texts) > len(texts)
        if has_title:
            texts = list(map(_without_title, texts))
        form = cls(has_decimal_commas=_has_decimal_commas(origin, texts), has_title=has_title)
        tables = [form._table(text) for text in texts]
        readable = [table for table in tables if table is not None]
        if keeps_columns or not readable or 2 * len(readable) < len(tables):
            return form
        if all(_is_numbered(table) for table in readable):
            return replace(form, has_index_column=True)
        if all(_is_ranking(table) for table in readable):
            raise UserError(
                f"{origin}: the results list the best classes with their scores. "
                "Have the device write every class's score, in the order of the classes."
            )
        return form

    def values(self, text: str) -> Array:
        if "#" in text:
            text = _COMMENT.sub("", text)
        if self.has_title:
            text = _without_title(text)
        if not self.has_index_column:
            return self._numbers(text)
        table = self._table(text)
        if table is None or not _is_numbered(table):
            raise BadResultError("its lines are not numbered, as those of the other results are")
        return table[:, 1:].ravel()

    def _numbers(self, text: str) -> Array:
        if self.has_decimal_commas:
            text = re.sub(r"(?<=\d),(?=\d)", ".", text)
        words = re.sub(r'[,;"\[\]]|:\s', " ", text).split()
        try:
            return np.array(words, dtype=np.float64)
        except ValueError as error:
            raise BadResultError(f"not a list of numbers ({str(error)[-60:]})") from None

    def _table(self, text: str) -> Array | None:
        """None unless it has several lines, each with as many numbers."""
        lines = [line for line in text.splitlines() if line.strip()]
        try:
            width = len(self._numbers(lines[0])) if len(lines) > 1 else 0
            values = self._numbers(text) if width > 1 else np.zeros(0)
        except BadResultError:
            return None
        if width < 2 or len(values) != width * len(lines):
            return None
        return values.reshape(-1, width)


def _without_title(text: str) -> str:
    """A title is a first line that starts with a word, above others. One that goes on with
    fractions may hold the first values, and is left to be refused."""
    first, _, rest = text.lstrip().partition("\n")
    is_title = _WORD.match(first) and not _FRACTIONS.search(first) and rest.strip()
    return rest if is_title else text


def _has_decimal_commas(origin: str, texts: Sequence[str]) -> bool:
    with_commas = [text for text in texts if _BETWEEN_DIGITS.search(text)]
    if 2 * len(with_commas) <= len(texts):
        return False
    if any("." in text or _TWO_COMMAS.search(text) for text in with_commas):
        return False
    if any(";" in text or _ONLY_A_FRACTION.search(text) for text in with_commas):
        return True
    if all(len(text.split()) == 1 for text in with_commas):
        return False  # two whole numbers
    example = _BETWEEN_DIGITS.search(with_commas[0])
    raise UserError(
        f"{origin}: a comma, as in '{example and example[0]}', may be a decimal mark or part two "
        "numbers. Have the device write decimal points (LC_ALL=C), or spaces between numbers."
    )


def _is_numbered(table: Array) -> bool:
    """Whether the first column counts the lines, from 0 or from 1."""
    first = table[0, 0]
    return bool(first in (0, 1) and (table[:, 0] == first + np.arange(len(table))).all())


def _is_ranking(table: Array) -> bool:
    """Whether each line is another class and its score, the best first."""
    if table.shape[1] != 2:
        return False
    classes, scores = table.T
    are_classes = (classes == classes.round()).all() and len(set(classes)) == len(classes)
    return bool(are_classes and (np.diff(scores) <= 0).all() and (scores != scores.round()).any())
