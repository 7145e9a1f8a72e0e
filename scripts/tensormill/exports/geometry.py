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

    def visible(self) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of the tensor's part that is not padding."""
        right = self.left + self.source_size[1] * self.scale_x
        bottom = self.top + self.source_size[0] * self.scale_y
        return (
            *(max(self.left, 0), max(self.top, 0)),
            *(min(right, self.size[1]), min(bottom, self.size[0])),
        )

    def to_source(self, corners: Array) -> Array:
        """Takes rows of x1, y1, x2, y2."""
        start, scale = [self.left, self.top] * 2, [self.scale_x, self.scale_y] * 2
        moved: Array = (corners - start) / scale
        return moved


class _Axis(NamedTuple):
    covered: slice  # the pixels of the target that the tensor shows
    low: Array  # for each of them, the two nearest cells
    high: Array
    weight: Array  # of `high`


class Resampler:
    """Cuts the padding off a grid that spans the tensor, and resizes the rest to `target`."""

    def __init__(self, grid: Size, frame: Frame, target: Size, align_corners: bool = False) -> None:
        starts, scales = (frame.top, frame.left), (frame.scale_y, frame.scale_x)
        self._rows, self._columns = (
            _axis(cells, side, start, source * scale, pixels, align_corners)
            for cells, side, start, source, scale, pixels in zip(
                grid, frame.size, starts, frame.source_size, scales, target, strict=True
            )
        )
        self.covered = self._rows.covered, self._columns.covered

    @classmethod
    def plain(cls, grid: Size, target: Size, align_corners: bool = False) -> "Resampler":
        return cls(grid, Frame(target, target, 1, 1, 0, 0), target, align_corners)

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
        rows, columns = (
            np.where(one.weight < 0.5, one.low, one.high) for one in (self._rows, self._columns)
        )
        return plane.take(rows, 0).take(columns, 1)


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
        places = np.linspace(first, last, end - begin)
    else:
        places = (centres[begin:end] * ratio - 0.5).round(9).clip(first, last)
    low = places.astype(np.intp)
    return _Axis(slice(begin, end), low, np.minimum(low + 1, last), (places - low).astype("f4"))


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
    corners = [(round(first.top - one.top), round(first.left - one.left)) for _, one in parts]
    height, width = (max(one[axis] for one in corners) + first.size[axis] for axis in (0, 1))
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
    ax1, ay1, ax2, ay2, bx1, by1, bx2, by2 = (
        one[..., k] for one in (first, second) for k in range(4)
    )
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    both = width * np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    either = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - both
    shares: Array = both / np.maximum(either, 1e-12)
    return shares
