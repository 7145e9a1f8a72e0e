"""Pixels in memory."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Pillow's own image stays one until an array is needed, which spares copying it at full size.
Pixels = Image.Image | NDArray[Any]  # an array is height x width x channels
Rgbx = NDArray[np.uint8]  # height x width x 4, so that a pixel can be moved as one 32-bit word
_ROWS_AT_ONCE = 256


class Box(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top, self.right - self.left

    def union(self, other: "Box") -> "Box":
        """The least box that holds both."""
        return Box(
            min(self.top, other.top),
            min(self.left, other.left),
            max(self.bottom, other.bottom),
            max(self.right, other.right),
        )

    def of(self, array: NDArray[Any], origin: "Box | None" = None) -> NDArray[Any]:
        """This part of an image, of which `array` holds the part `origin`, or all."""
        top = self.top - origin.top if origin else self.top
        left = self.left - origin.left if origin else self.left
        height, width = self.size
        return array[top : top + height, left : left + width]


def as_array(pixels: Pixels) -> NDArray[Any]:
    array = np.asarray(pixels)
    return array if array.ndim == 3 else array[..., None]


def size_of(pixels: Pixels) -> tuple[int, int]:
    if isinstance(pixels, Image.Image):
        return pixels.height, pixels.width
    return pixels.shape[0], pixels.shape[1]


def channels_of(pixels: Pixels) -> int:
    return len(pixels.getbands()) if isinstance(pixels, Image.Image) else int(pixels.shape[2])


def as_rgbx(pixels: Pixels, box: Box) -> Rgbx:
    """A part of an 8-bit image with four bytes to a pixel, of which its channels come first."""
    rgbx = np.zeros((*box.size, 4), np.uint8)
    if not isinstance(pixels, Image.Image):
        rgbx[..., : pixels.shape[2]] = box.of(pixels)
        return rgbx
    for top in range(box.top, box.bottom, _ROWS_AT_ONCE):
        # Not `crop`, which applies the process's limit on pixels.
        size = box.right - box.left, min(_ROWS_AT_ONCE, box.bottom - top)
        band = Image.new(pixels.mode, size, color=None)
        band.paste(pixels, (-box.left, -top))
        if band.mode != "RGB":
            band = band.convert("RGB")
        data = band.tobytes("raw", "RGBX")
        rows = np.frombuffer(data, np.uint8).reshape(band.height, band.width, 4)
        rgbx[top - box.top :][:_ROWS_AT_ONCE] = rows
    return rgbx
