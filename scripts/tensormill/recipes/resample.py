"""Resizing as Pillow 12.3 does, but only the pixels that are wanted."""

import math

import numpy as np
from numpy.typing import NDArray

from tensormill.native.constants import FILTERS, PLACES, STRIP
from tensormill.native.machine_code import kernels
from tensormill.pictures.pixels import Box
from tensormill.recipes.steps import Filter, Size

Words = NDArray[np.uint8]  # height x width x 4
_VERY_TALL = 100


class Resampling:
    """From the part `needed` of an image of size `old`, the part `wanted` of it at size `new`."""

    def __init__(self, old: Size, new: Size, filter_: Filter, wanted: Box) -> None:
        self._rows = _Weights(old[0], new[0], filter_, wanted.top, wanted.bottom)
        self._columns = _Weights(old[1], new[1], filter_, wanted.left, wanted.right)
        self.needed = Box(self._rows.first, self._columns.first, self._rows.end, self._columns.end)
        # The order changes the rounding, and Pillow reverses it for such images.
        self._rows_first = old[0] > _VERY_TALL * old[1] and new[0] < old[0]

    def __call__(self, words: Words) -> Words:
        if words.shape != (*self.needed.size, 4) or words.strides[1:] != (4, 1):
            raise ValueError(f"{words.shape} is not {self.needed} with four bytes to a pixel")
        if self._rows_first:
            return self._blend_columns(self._blend_rows(words))
        return self._blend_rows(self._blend_columns(words))

    def _blend_rows(self, words: Words) -> Words:
        weights, width = self._rows, words.shape[1]
        out = np.empty((weights.count, width, 4), np.uint8)
        source = words.ctypes.data, words.strides[0], width
        kernels()["blend_rows"](*source, *weights.arguments, out.ctypes.data)
        return out

    def _blend_columns(self, words: Words) -> Words:
        weights, (height, width, _) = self._columns, words.shape
        out = np.empty((height, weights.count, 4), np.uint8)
        scratch = np.empty((width + weights.count, min(STRIP, height)), np.uint32)
        source = words.ctypes.data, words.strides[0], height, width
        kernels()["blend_columns"](
            *source, *weights.arguments, scratch.ctypes.data, out.ctypes.data
        )
        return out


class _Weights:
    """Along one side: how the new pixels `start` to `stop` come from the old `first` to `end`."""

    def __init__(self, old: int, new: int, filter_: Filter, start: int, stop: int) -> None:
        self.count = stop - start
        if filter_ == "nearest":
            table = np.full((self.count, 3), (0, 1, 1 << PLACES), np.int32)
            # Summed a step at a time, since multiplying now and then lands on another pixel.
            steps = np.full(stop, old / new)
            steps[0] /= 2
            table[:, 0] = np.minimum(steps.cumsum()[start:], old - 1)
        else:
            span = FILTERS[filter_]
            table = np.empty((self.count, 4 + math.ceil(span * max(old / new, 1))), np.int32)
            place = list(FILTERS).index(filter_)
            kernels()["weigh"](
                place, span, old, new, start, self.count, table.ctypes.data, table.strides[0]
            )
        self.first, self.end = int(table[0, 0]), int(table[-1, 0] + table[-1, 1])
        table[:, 0] -= self.first
        self._table = table  # kept, since the kernels get only its address
        self.arguments = table.ctypes.data, table.strides[0], self.count
