"""A pixel's arithmetic, cast and layout as one look-up in a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.native.machine_code import kernels
from tensormill.recipes.steps import Order


class LookUp:
    def __init__(self, tables: NDArray[Any], order: Order) -> None:
        """`tables` has 256 values for each channel."""
        self._tables = np.ascontiguousarray(tables).reshape(len(tables), 256)
        self._in_planes = order == "chw"
        self._arguments = self._tables.ctypes.data, tables.itemsize, self._in_planes

    def __call__(self, pixels: NDArray[np.uint8]) -> NDArray[Any]:
        """Height x width x channels, held in `order`."""
        height, width, channels = pixels.shape
        if pixels.dtype != np.uint8 or channels != len(self._tables):
            raise ValueError(f"{len(self._tables)} tables do not fit {pixels.dtype} {pixels.shape}")
        shape = (channels, height, width) if self._in_planes else pixels.shape
        out = np.empty(shape, self._tables.dtype)
        source = pixels.ctypes.data, *pixels.strides, *pixels.shape
        kernels()["look_up"](*source, *self._arguments, out.ctypes.data)
        return out.transpose(1, 2, 0) if self._in_planes else out
