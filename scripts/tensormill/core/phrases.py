"""Pieces of messages: counts, sizes, examples and suggestions."""

import difflib
import re
from collections.abc import Iterable, Sequence


def counted(number: int, singular: str, plural: str = "") -> str:
    plural = plural or re.sub(r"(?<=[^aeiou])y$", "ie", singular) + "s"
    return f"{number:,} {singular if number == 1 else plural}"


def byte_size(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return counted(int(size), "byte")


def examples(names: Sequence[str], max_shown: int = 3) -> str:
    more = f" and {len(names) - max_shown:,} more" if len(names) > max_shown else ""
    return ", ".join(names[:max_shown]) + more


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, naming the closest choice; empty if none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def printable(text: str) -> str:
    """Escape control characters and undecodable bytes, so that a name stays on its own line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in escape_raw_bytes(text))


def escape_raw_bytes(text: str) -> str:
    r"""Spell the bytes of a file name that are not UTF-8 as \xNN."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
