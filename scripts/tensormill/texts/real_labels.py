"""Labels that are real numbers, such as the similarity of two sentences."""

import math
import re
import unicodedata
from collections.abc import Mapping

from tensormill.core.errors import UserError
from tensormill.tables import cells

_NUMBER = re.compile(r"[-+\u2212]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2},[0-9]{3}")


def real_values(origin: str, labels: Mapping[str, str]) -> dict[str, float] | None:
    """None if they are names or whole numbers. `labels` maps each to where it first stands."""
    values = {label: _number(label) for label in labels}
    numbers = {label: value for label, value in values.items() if value is not None}
    are_whole = all(cells.as_integer(label) is not None for label in numbers)
    if are_whole or 2 * len(numbers) <= len(labels):
        return None
    if len(numbers) < len(labels):
        raise UserError(
            f"{origin} has real numbers as labels, but these are none. Correct them, name one as "
            "`no_label`, or list all labels in `classes` if they are classes:",
            [f"{where}'{label}'" for label, where in labels.items() if label not in numbers],
        )
    _refuse_unclear_commas(origin, labels)
    # GLUE withholds a label as -1, which lies off a scale such as 0 to 5.
    others = {label: value for label, value in numbers.items() if value != -1}
    if others and min(others.values()) >= 0 and max(others.values()) > 1:
        return others
    return numbers


def _number(label: str) -> float | None:
    label = unicodedata.normalize("NFKC", label)
    if not _NUMBER.fullmatch(label):
        return None
    value = float(label.replace(",", ".").replace("\u2212", "-"))
    return value if math.isfinite(value) else None


def _refuse_unclear_commas(origin: str, labels: Mapping[str, str]) -> None:
    """Beside 750 or 2.5, the label 1,250 could be over a thousand."""
    with_comma = [label for label in labels if "," in label]
    if 0 < len(with_comma) < len(labels) and all(map(_THOUSANDS.fullmatch, with_comma)):
        label = with_comma[0]
        raise UserError(
            f"{origin}: {labels[label]}the comma in the label {label} could mark decimals or "
            "thousands. Write the labels with a decimal point, and with no commas."
        )
