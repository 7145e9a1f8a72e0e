"""Natural order, as timm sorts files and classes: letter case aside, and 2 before 10."""

import re
from typing import Any

_DIGITS = re.compile(r"(\d+)")


def natural_key(text: str) -> tuple[tuple[str | int, ...], str]:
    parts: list[Any] = _DIGITS.split(text.lower())
    parts[1::2] = map(int, parts[1::2])
    # timm leaves ties (a1, A1, a01) in the disk's order; the text itself settles them here.
    return tuple(parts), text
