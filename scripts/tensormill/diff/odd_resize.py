"""Resizes that other scripts do and no recipe offers. They serve only to recognise those."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.image_io.pixels import Pixels, as_array
from tensormill.recipes.steps import Resize, Size
from tensormill.recipes.steps.base import Operation

_CUBIC = -0.75  # PyTorch's and OpenCV's; Pillow has -0.5


@dataclass(frozen=True)
class OddResize(Resize):
    sideways: bool = False  # the new width is taken for the height
    aliased: bool = False  # the filter does not widen as the image shrinks

    def new_size(self, size: Size) -> Size:
        height, width = super().new_size(size)
        return (width, height) if self.sideways else (height, width)

    def operation(self, size: Size) -> Operation:
        if not self.aliased:
            return super().operation(size)
        return partial(_interpolate, size=self.new_size(size), cubic=self.filter == "bicubic")


def _interpolate(pixels: Pixels, size: Size, cubic: bool) -> NDArray[Any]:
    array = as_array(pixels)
    rows = _along_rows(array, size[0], cubic)
    values = _along_rows(rows.swapaxes(0, 1), size[1], cubic).swapaxes(0, 1)
    return (np.rint(values).clip(0, 255) if array.dtype == np.uint8 else values).astype(array.dtype)


def _along_rows(array: NDArray[Any], count: int, cubic: bool) -> NDArray[np.float32]:
    centres = (np.arange(count) + 0.5) * len(array) / count - 0.5
    out = np.zeros((count, *array.shape[1:]), np.float32)
    for step in (-1, 0, 1, 2) if cubic else (0, 1):
        rows = np.floor(centres).astype(int) + step
        away = np.abs(centres - rows)
        inner = ((_CUBIC + 2) * away - _CUBIC - 3) * away**2 + 1
        outer = _CUBIC * (((away - 5) * away + 8) * away - 4)
        weights = np.where(away <= 1, inner, outer) if cubic else 1 - away
        out += weights.astype(np.float32)[:, None, None] * array[rows.clip(0, len(array) - 1)]
    return out
