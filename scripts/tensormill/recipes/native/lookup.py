"""A pixel's arithmetic, cast and layout as one look-up in a table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.recipes.native.machine_code import kernels
from tensormill.recipes.steps import Order


def look_up(pixels: NDArray[np.uint8], tables: NDArray[Any], order: Order) -> NDArray[Any]:
    """`tables` has 256 values for each channel. Gives height x width x channels, held in `order`."""
    height, width, channels = pixels.shape
    if pixels.dtype != np.uint8 or tables.shape != (channels, 256) or not tables.flags.c_contiguous:
        raise ValueError(f"{tables.shape} tables do not fit {pixels.dtype} {pixels.shape}")
    if order == "chw":
        out = np.empty((channels, height, width), tables.dtype).transpose(1, 2, 0)
    else:
        out = np.empty(pixels.shape, tables.dtype)
    kernel, item = kernels()["look_up"], tables.itemsize
    source, table, target = pixels.ctypes.data, tables.ctypes.data, out.ctypes.data
    plane, out_step = (height * width, 1) if order == "chw" else (1, channels)
    for channel in range(channels):
        kernel(
            *(source + channel * pixels.strides[2], *pixels.strides[:2], height, width),
            *(table + channel * 256 * item, item, target + channel * plane * item, out_step),
        )
    return out
