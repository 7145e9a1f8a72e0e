"""A recipe's steps on values, done through a table."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.image_io.pixels import Pixels, as_array, size_of
from tensormill.native import load_kernels
from tensormill.recipes.steps import Recipe
from tensormill.recipes.steps.state import Order


class LookupTable:
    """Consecutive value steps. A byte has only 256 values, so bytes are done in advance."""

    def __init__(self, steps: Recipe, order: Order, with_kernels: bool = True) -> None:
        self._steps, self._planar, self._with_kernels = steps, order == "chw", with_kernels
        self._tables = cache(self._make_tables)

    def __call__(self, pixels: Pixels) -> NDArray[Any]:
        """Height x width x channels. From bytes, it already lies in memory in `order`."""
        array = as_array(pixels)
        if array.dtype != np.uint8 or not (self._with_kernels and load_kernels()):
            return self._computed(array)
        height, width, channels = array.shape
        tables, address = self._tables(channels)
        out = np.empty((channels, height, width) if self._planar else array.shape, tables.dtype)
        source = array.ctypes.data, *array.strides, *array.shape
        load_kernels()["look_up"](*source, address, tables.itemsize, self._planar, out.ctypes.data)
        return out.transpose(1, 2, 0) if self._planar else out

    def _make_tables(self, channels: int) -> tuple[NDArray[Any], int]:
        every_byte = np.tile(np.arange(256, dtype=np.uint8)[:, None], (1, 1, channels))
        tables = np.ascontiguousarray(self._computed(every_byte).T).reshape(channels, 256)
        return tables, tables.ctypes.data

    def _computed(self, array: NDArray[Any]) -> NDArray[Any]:
        for step in self._steps:
            if operation := step.operation(size_of(array)):
                array = operation(array)
        return array
