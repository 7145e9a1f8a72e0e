"""Telling a line's image from its label, whatever separates them."""

import csv
import json
import re
from contextlib import suppress
from typing import NamedTuple

from tensormill.ocr.data.outcome import (
    ALTERED,
    DELIMITER_IN_LABEL,
    DROPPED,
    NO_LABEL,
    NO_SIZE,
    WRONG_DELIMITER,
    Flaw,
)

_IMAGE_THEN_SEPARATOR = re.compile(
    r'(?i)(.{1,4096}?\.(?:jpe?g|png|bmp|tiff?|webp|gif|p[bgp]m|jp2)"?)'
    r"( *\t|[,;|\uff0c] ?|[ \xa0\u3000]+|\\t)"
)
_NUMBER = re.compile(r"\s*-?\d+(\.\d*)?\s*")


class Fields(NamedTuple):
    image: str
    label: str | None
    flaws: tuple[Flaw, ...] = ()


def split_line(text: str, delimiter: str, has_sizes: bool, has_more_columns: bool) -> Fields:
    image, *rest = text.split(delimiter)
    if has_sizes and not (len(rest) == 3 and all(map(_NUMBER.fullmatch, rest[1:]))):
        fields = split_line(text, delimiter, False, has_more_columns)
        return fields._replace(flaws=(*fields.flaws, Flaw(DROPPED, NO_SIZE, is_fatal=True)))
    other = _IMAGE_THEN_SEPARATOR.match(text) if not rest or delimiter != "\t" else None
    if other and (not rest or other.end() <= len(image)) and not image.startswith("["):
        flaw = Flaw(DROPPED, WRONG_DELIMITER, f"{other[2]!r} where {delimiter!r} is expected")
        return Fields(other[1], _unquoted(text[other.end() :], other[2]), (flaw,))
    if not rest:
        return Fields(image, None, (Flaw(DROPPED, NO_LABEL),))
    if image.startswith('"') and delimiter == "\t":  # a spreadsheet has quoted every cell
        rest[0] = _unquoted(rest[0], delimiter)
    if has_sizes or not "".join(rest[1:]).strip():
        return Fields(image, rest[0])
    flaw = Flaw(ALTERED, DELIMITER_IN_LABEL, f"cut at {delimiter!r}")
    # Numbers after a tab are further columns, such as a confidence.
    are_numbers = all(_NUMBER.fullmatch(one) for one in rest[1:] if one)
    if delimiter == "\t" and rest[0] and (has_more_columns or are_numbers):
        return Fields(image, rest[0], (flaw,))
    return Fields(image, delimiter.join(rest).strip("\t"), (flaw,))


def image_names(field: str) -> list[str]:
    """The field may be a JSON list, from which training draws one."""
    if field.startswith("["):
        with suppress(ValueError, RecursionError):
            names = json.loads(field)
            if names and all(isinstance(name, str) for name in names):
                return list(names)
    return [field]


def _unquoted(label: str, separator: str) -> str:
    if separator[0] in ",;\t" and label.startswith('"'):
        with suppress(csv.Error):
            cells = next(csv.reader([label], delimiter=separator[0], strict=True))
            return cells[0] if not any(cells[1:]) else label
    return label
