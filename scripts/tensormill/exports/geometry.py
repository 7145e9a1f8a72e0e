"""From a tensor's pixels back to the image that it was made from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Size = tuple[int, int]  # height and width

Array = NDArray[Any]
_ROUNDING = 1e-4  # samples.tsv keeps six decimals


class Frame(NamedTuple):
    """A point of the image lies in the tensor at `x * scale_x + left`, `y * scale_y + top`."""

    size: Size  # of the tensor, as height and width
    source_size: Size
    scale_y: float
    scale_x: float
    top: float
    left: float

    @classmethod
    def whole(cls, size: Size) -> "Frame":
        """Of an image that fills its tensor, at its own size."""
        return cls(size, size, scale_y=1, scale_x=1, top=0, left=0)

    def visible(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of the tensor's part that is not padding."""
        source_height, source_width = self.source_size
        right = self.left + source_width * self.scale_x
        bottom = self.top + source_height * self.scale_y
        height, width = self.size
        return max(self.left, 0), max(self.top, 0), min(right, width), min(bottom, height)

    def to_source(self, corners: Array) -> Array:
        """Takes rows of x1, y1, x2, y2."""
        start = [self.left, self.top, self.left, self.top]
        scale = [self.scale_x, self.scale_y, self.scale_x, self.scale_y]
        moved: Array = (corners - start) / scale
        return moved


class _Axis(NamedTuple):
    covered: slice  # the pixels of the target that the tensor shows
    low: Array  # for each of them, the two nearest cells
    high: Array
    weight: Array  # of `high`

    def nearest(self) -> Array:
        return np.where(self.weight < 0.5, self.low, self.high)


class Resampler:
    """Cuts the padding off a grid that spans the tensor, and resizes the rest to `target`."""

    def __init__(self, grid: Size, frame: Frame, target: Size, align_corners: bool = False) -> None:
        height = frame.source_size[0] * frame.scale_y
        width = frame.source_size[1] * frame.scale_x
        self._rows = _axis(grid[0], frame.size[0], frame.top, height, target[0], align_corners)
        self._columns = _axis(grid[1], frame.size[1], frame.left, width, target[1], align_corners)
        self.covered = self._rows.covered, self._columns.covered

    @classmethod
    def plain(cls, grid: Size, target: Size, align_corners: bool = False) -> "Resampler":
        return cls(grid, Frame.whole(target), target, align_corners)

    def bilinear(self, plane: Array) -> Array:
        """As PyTorch's `interpolate`, with no antialiasing."""
        plane = plane.astype(np.float32, copy=False)
        for axis, (_, low, high, weight) in ((1, self._columns), (0, self._rows)):
            near = plane.take(low, axis)
            if weight.any():
                near += (plane.take(high, axis) - near) * np.expand_dims(weight, 1 - axis)
            plane = near
        return plane

    def nearest(self, plane: Array) -> Array:
        return plane.take(self._rows.nearest(), axis=0).take(self._columns.nearest(), axis=1)


def _axis(
    cells: int, side: int, start: float, length: float, pixels: int, align_corners: bool
) -> _Axis:
    """The image spans `length` from `start`, on a tensor's `side` that has `cells`."""
    centres = start + (np.arange(pixels) + 0.5) * length / pixels
    begin, end = map(int, np.searchsorted(centres, [0, side]))
    ratio = cells / side
    first = math.floor(max(start, 0) * ratio + _ROUNDING)
    last = max(math.ceil(min(start + length, side) * ratio - _ROUNDING) - 1, first)
    if align_corners:
        positions = np.linspace(first, last, end - begin)
    else:
        positions = (centres[begin:end] * ratio - 0.5).round(9).clip(first, last)
    low = positions.astype(np.intp)
    high = np.minimum(low + 1, last)
    return _Axis(slice(begin, end), low, high, weight=(positions - low).astype(np.float32))


def join_windows(
    parts: Sequence[tuple[Array, Frame]], align_corners: bool = False
) -> tuple[Array, Frame]:
    """Channels x height x width, averaged where the windows overlap."""
    planes, first = parts[0]
    if len(parts) == 1:
        return planes, first
    zoom = max(planes.shape[1] // first.size[0], 1)  # a model may enlarge
    window = first.size[0] * zoom, first.size[1] * zoom
    resampler = Resampler.plain(planes.shape[1:], window, align_corners)
    corners = [(round(first.top - frame.top), round(first.left - frame.left)) for _, frame in parts]
    height = max(top for top, _ in corners) + first.size[0]
    width = max(left for _, left in corners) + first.size[1]
    total = np.zeros((len(planes), height * zoom, width * zoom), np.float32)
    counts = np.zeros(total.shape[1:], np.float32)
    for (planes, _), (top, left) in zip(parts, corners, strict=True):
        area = np.s_[top * zoom : top * zoom + window[0], left * zoom : left * zoom + window[1]]
        counts[area] += 1
        for plane, canvas in zip(planes, total, strict=True):
            canvas[area] += resampler.bilinear(plane)
    total /= counts
    return total, first._replace(size=(height, width))


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union, of corners in the last axis. The other axes are broadcast."""
    ax1, ay1, ax2, ay2 = (first[..., index] for index in range(4))
    bx1, by1, bx2, by2 = (second[..., index] for index in range(4))
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    height = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    intersection = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    ious: Array = intersection / np.maximum(union, 1e-12)
    return ious
