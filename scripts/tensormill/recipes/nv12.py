"""NV12: a plane of luma, then U and V interleaved at half the size. Full-range BT.601, as JPEG."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.recipes.steps.tensor import YUV_BIAS, YUV_TO_RGB

_TO_YUV = np.array(
    [[0.299, 0.587, 0.114], [-0.168736, -0.331264, 0.5], [0.5, -0.418688, -0.081312]]
)


def from_rgb(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Each chroma sample is the mean of its four pixels."""
    height, width, _ = pixels.shape
    # Not a matrix product, whose rounding would depend on the machine's BLAS.
    red, green, blue = (pixels[..., [channel]] * _TO_YUV[:, channel] for channel in range(3))
    yuv = red + green + blue + YUV_BIAS
    chroma = yuv[..., 1:].reshape(height // 2, 2, width // 2, 2, 2).mean(axis=(1, 3))
    return _as_bytes(np.concatenate([yuv[..., 0], chroma.reshape(height // 2, width)]))


def to_rgb(planes: NDArray[Any]) -> NDArray[np.uint8]:
    """With the matrix that aipp.cfg gives the chip."""
    height, width = len(planes) * 2 // 3, planes.shape[1]
    chroma = planes[height:].reshape(height // 2, width // 2, 2).repeat(2, 0).repeat(2, 1)
    yuv = np.dstack([planes[:height], chroma]).astype(np.int32) - YUV_BIAS
    return _as_bytes(yuv @ np.array(YUV_TO_RGB).T / 256)


def _as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    rounded: NDArray[np.uint8] = np.rint(values).clip(0, 255).astype(np.uint8)
    return rounded
