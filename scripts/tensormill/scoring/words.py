"""Words and characters in any script, and the forms of a character that mean the same."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from tensormill.scoring.options import ScoreKeys, ScorePart

# The scripts that put no spaces between words, by Unicode's blocks.
_UNSPACED_BLOCKS = (
    "\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\uaa60-\uaadf"  # Khmer, and the Tai scripts
    "\ua980-\ua9ff\ua000-\ua48f"  # Javanese, more of Myanmar, Yi
    "\u3040-\u312f\u31a0-\u31bf\u31f0-\u31ff\uff66-\uff9f"  # kana, Bopomofo
    "\u2e80-\u2fdf\u3005-\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
)
_UNSPACED = re.compile(f"[{_UNSPACED_BLOCKS}]")
_WORD = re.compile(rf"[{_UNSPACED_BLOCKS}]|[^\s{_UNSPACED_BLOCKS}]+")
_SPACED_LETTER = rf"[^\W{_UNSPACED_BLOCKS}]"
_QUOTED = re.compile(rf"(?<!{_SPACED_LETTER})\u2018([^\u2018]*?)\u2019(?!{_SPACED_LETTER})")
_LONE_APOSTROPHE = re.compile(rf"(?<!{_SPACED_LETTER})(?<![\u0300-\u0dff])'(?!{_SPACED_LETTER})")
_APOSTROPHES = "\u2018\u2019\u02bc"
_INVISIBLE = "\u200b\u200e\u200f\u061c\u00ad"  # a word break, marks of direction, a soft hyphen
# Speech that mixes Mandarin with English may have far more English words than Chinese characters.
_SHARE_OF_UNSPACED = 0.25
_LEFT_TO_RIGHT_RUN = re.compile(r"[a-zA-Z0-9 :*./%+-]+|.", re.DOTALL)


class ScriptOptions(ScoreKeys):
    by_characters: bool | None = None
    """Score by characters, without spaces. By default true for Chinese, Japanese and Thai."""
    ignore_typography: bool = True
    """Take full-width forms and curly apostrophes for the plain ones. By default true."""


def goes_by_characters(task: ScorePart, options: ScriptOptions, truths: Iterable[str]) -> bool:
    """The user's choice, or else that which the truth's script calls for."""
    by_characters = options.by_characters
    if by_characters is None:
        by_characters = are_unspaced(truths)
        if by_characters:
            task.assume(
                "the truth is in a script without spaces, and is scored by characters. "
                "To score it by words, set `by_characters: false`"
            )
    task.record(by_characters=by_characters, ignore_typography=options.ignore_typography)
    return by_characters


def are_unspaced(texts: Iterable[str]) -> bool:
    words = unspaced = 0
    for text in texts:
        words += len(split_words(text))
        unspaced += len(_UNSPACED.findall(text))
    return unspaced > _SHARE_OF_UNSPACED * words


def has_unspaced(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def split_words(text: str) -> list[str]:
    """Each character of a script without spaces is a word, as in WeNet and MLQA."""
    return _WORD.findall(text)


def plain_forms(text: str) -> str:
    """NFKC would do too much: it makes 2 of a superscript, and two characters of a Thai vowel."""
    return unicodedata.normalize("NFC", "".join(map(_plain_form, text)))


@cache
def _plain_form(character: str) -> str:
    if character in _APOSTROPHES:
        return "'"
    if character in _INVISIBLE:
        return ""
    if character.isspace():
        return " "
    if unicodedata.decomposition(character).startswith(("<wide>", "<narrow>", "<noBreak>")):
        return unicodedata.normalize("NFKC", character)
    return character


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


def without_quotation_marks(text: str) -> str:
    """Without the pairs of curly ones that `plain_forms` would take for apostrophes."""
    return _QUOTED.sub(r" \1 ", text)


def without_punctuation(text: str) -> str:
    """It parts words as a space does. An apostrophe or an underscore is part of its word."""
    text = _LONE_APOSTROPHE.sub(" ", text)
    kept = (" " if is_punctuation(mark) and mark not in "'_" else mark for mark in text)
    return " ".join("".join(kept).split())


def has_right_to_left(text: str) -> bool:
    return any(unicodedata.bidirectional(character) in ("R", "AL") for character in text)


def turned_round(text: str) -> str:
    """As PaddleOCR reverses Arabic: a run of Latin letters, digits and signs keeps its order."""
    return "".join(reversed(_LEFT_TO_RIGHT_RUN.findall(text)))
