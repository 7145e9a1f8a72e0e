"""A record's fields, in the forms that databases hold them. Each raises ValueError with a cause."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.meta.bylabel import MOST_CLASSES
from tensormill.torchfile.values import Tensor


def plain(value: Any) -> Any:
    """A tensor or an array as Python's lists and numbers."""
    if isinstance(value, Tensor):
        value = value.array()
    return value.tolist() if isinstance(value, np.ndarray) else value


def number(value: Any) -> float:
    value = plain(value)
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    if type(value) not in (int, float):
        raise ValueError("is not a number")
    if not -1e300 < value < 1e300 or math.isnan(value):
        raise ValueError("is not finite")
    return float(value)


def accuracy(value: Any) -> float:
    if not 0 <= (percent := number(value)) <= 100:
        raise ValueError(f"is {percent:g}, outside 0 to 100 percent")
    return percent


def class_ids(value: Any, first: int = 0) -> NDArray[np.int64]:
    """Counted from 0, where the database counts from `first`."""
    if isinstance(value, Tensor):
        value = value.array()
    elif isinstance(value, list | tuple | set) and len(value) <= MOST_CLASSES:
        items = [plain(one) if isinstance(one, Tensor) else one for one in value]
        if all(type(one) is int and abs(one) < 2**62 for one in items):
            value = np.array(sorted(items) if isinstance(value, set) else items, np.int64)
    is_ids = isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.ndim == 1
    if not is_ids or not 0 < len(value) <= MOST_CLASSES:
        raise ValueError(f"is not a list of 1 to {MOST_CLASSES:,} whole class ids")
    ids: NDArray[np.int64] = np.asarray(value, np.int64) - first
    if ids.min() < 0:
        raise ValueError(f"has the id {ids.min() + first}, but ids count from {first}")
    return ids
