"""The geometry of a detector's boxes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Point = Sequence[float]


def has_area(polygon: NDArray[Any]) -> bool:
    """PaddleOCR ignores a box of less than a pixel."""
    x, y = np.nan_to_num(polygon).astype(np.float64).T
    return bool(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) >= 2)


def uncrossed_order(polygon: NDArray[Any]) -> list[int] | None:
    """If two sides of a box with four corners cross, the order that goes round it instead."""
    if len(polygon) != 4:
        return None
    a, b, c, d = polygon.tolist()
    if _cross(b, c, d, a):
        return [0, 1, 3, 2]
    return [0, 2, 1, 3] if _cross(a, b, c, d) else None


def _cross(a: Point, b: Point, c: Point, d: Point) -> bool:
    return _side(a, b, c) * _side(a, b, d) < 0 and _side(c, d, a) * _side(c, d, b) < 0


def _side(a: Point, b: Point, point: Point) -> float:
    return (b[0] - a[0]) * (point[1] - a[1]) - (b[1] - a[1]) * (point[0] - a[0])
