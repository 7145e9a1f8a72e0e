"""Natural order, as timm sorts files and classes: letter case aside, and 2 before 10."""

import re

_DIGITS = re.compile(r"(\d+)")


def natural_key(text: str) -> tuple[tuple[str | int, ...], str]:
    parts = _DIGITS.split(text.lower())
    # timm leaves ties (a1, A1, a01) in the disk's order; the text itself settles them here.
    return tuple(int(part) if place % 2 else part for place, part in enumerate(parts)), text
