"""Resizing as Pillow 12.3 does, but only the pixels that are wanted."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from tensormill.image_io.pixels import Box, Pixels, Rgbx, as_array, as_rgbx, channels_of
from tensormill.native import FILTERS, PRECISION_BITS, STRIP, load_kernels

_VERY_TALL = 100


@dataclass(frozen=True)
class PillowResize:
    """From an image of size `old`, the part `crop` of it at size `new`."""

    old: tuple[int, int]
    new: tuple[int, int]
    filter: str
    crop: Box

    @cached_property
    def needed(self) -> Box:
        """The part of the old image that bears on the result."""
        if not load_kernels():
            return Box(0, 0, *self.old)
        return Box(self._rows.first, self._columns.first, self._rows.end, self._columns.end)

    def __call__(self, pixels: Pixels) -> Pixels:
        if load_kernels():
            return self.apply_rgbx(as_rgbx(pixels, self.needed))[..., : channels_of(pixels)]
        if not isinstance(pixels, Image.Image):
            pixels = Image.fromarray(pixels[..., 0] if channels_of(pixels) == 1 else pixels)
        resized = pixels.resize(self.new[::-1], Image.Resampling[self.filter.upper()])
        return self.crop.of(as_array(resized))

    def apply_rgbx(self, part: Rgbx) -> Rgbx:
        if part.shape != (*self.needed.size, 4) or part.strides[1:] != (4, 1):
            raise ValueError(f"{part.shape} is not {self.needed} with four bytes to a pixel")
        # The order changes the rounding, and Pillow reverses it for such images.
        if self.old[0] > _VERY_TALL * self.old[1] and self.new[0] < self.old[0]:
            return self._horizontal(self._vertical(part))
        return self._vertical(self._horizontal(part))

    @cached_property
    def _rows(self) -> "_Coefficients":
        return _Coefficients(self.old[0], self.new[0], self.filter, self.crop.top, self.crop.bottom)

    @cached_property
    def _columns(self) -> "_Coefficients":
        return _Coefficients(self.old[1], self.new[1], self.filter, self.crop.left, self.crop.right)

    def _vertical(self, part: Rgbx) -> Rgbx:
        rows = self._rows
        width = part.shape[1]
        out = np.empty((rows.count, width, 4), np.uint8)
        source = part.ctypes.data, part.strides[0], width
        load_kernels()["resample_vertical"](*source, *rows.arguments, out.ctypes.data)
        return out

    def _horizontal(self, part: Rgbx) -> Rgbx:
        columns = self._columns
        height, width, _ = part.shape
        out = np.empty((height, columns.count, 4), np.uint8)
        scratch = np.empty((width + columns.count, min(STRIP, height)), np.uint32)
        source = part.ctypes.data, part.strides[0], height, width
        load_kernels()["resample_horizontal"](
            *source, *columns.arguments, scratch.ctypes.data, out.ctypes.data
        )
        return out


class _Coefficients:
    """Along one side: how the new pixels `start` to `stop` come from the old `first` to `end`."""

    def __init__(self, old: int, new: int, filter_: str, start: int, stop: int) -> None:
        self.count = stop - start
        if filter_ == "nearest":
            table = np.full((self.count, 3), (0, 1, 1 << PRECISION_BITS), np.int32)
            # Summed a step at a time, since multiplying now and then lands on another pixel.
            steps = np.full(stop, old / new)
            steps[0] /= 2
            table[:, 0] = np.minimum(steps.cumsum()[start:], old - 1)
        else:
            span = FILTERS[filter_]
            table = np.empty((self.count, 4 + math.ceil(span * max(old / new, 1))), np.int32)
            index = list(FILTERS).index(filter_)
            load_kernels()["coefficients"](
                index, span, old, new, start, self.count, table.ctypes.data, table.strides[0]
            )
        # A row of the table holds its first old pixel, how many there are, and their weights.
        self.first = int(table[0, 0])
        self.end = int(table[-1, 0] + table[-1, 1])
        table[:, 0] -= self.first
        self._table = table  # kept, since the kernels get only its address
        self.arguments = table.ctypes.data, table.strides[0], self.count
