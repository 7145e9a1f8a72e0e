"""Which way round an output lies, by its shape and by a run's values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.signature import Arrangement, OutputSignature, Shape

MAPS = ("nchw", "nhwc")
Ways = dict[Arrangement | None, Shape]  # the shape in the file, for each possible layout


def unpacked(array: Array, output: OutputSignature) -> Array:
    """Stored numbers as a head takes them: unpadded, dequantised and channels first."""
    assert output.shape is not None
    array = array.reshape(output.stored or output.shape)
    if output.layout == "nc1hwc0":
        *batch, blocks, height, width, block = array.shape
        array = np.moveaxis(array, -1, -3).reshape(*batch, blocks * block, height, width)
    if output.stored:
        array = array[tuple(slice(side) for side in output.shape)]
    if output.scale:
        sides = [1] * array.ndim
        if len(output.scale) > 1:
            sides[output.axis or 0] = -1
        zero_point = np.asarray(output.zero_point or (0,), np.float32)
        array = array.astype(np.float32)
        array -= zero_point.reshape(sides) if len(zero_point) > 1 else zero_point[0]
        array *= np.asarray(output.scale, np.float32).reshape(sides)
    if output.layout == "nhwc":
        array = np.moveaxis(array, -1, max(array.ndim - 3, 0) if array.ndim < 5 else 1)
    elif output.layout == "transposed":
        array = np.swapaxes(array, -1, -2)
    return np.asarray(array, order="C")


def turned(shape: Shape, layout: Arrangement | None) -> Shape:
    """From the shape in the file to the head's."""
    if layout == "nhwc":
        return (*shape[:-3], shape[-1], *shape[-3:-1])
    if layout == "transposed":
        return (*shape[:-2], shape[-1], shape[-2])
    return shape


def _as_stored(shape: Shape, layout: Arrangement | None) -> Shape:
    if layout == "nhwc":
        return (*shape[:-3], *shape[-2:], shape[-3])
    return turned(shape, layout)


def unbatched(shape: Shape) -> Shape:
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return shape


def squeezed(shape: Shape) -> Shape:
    return tuple(side for side in shape if side != 1)


def _last(shape: Shape, axes: int) -> Shape | None:
    """Those axes, if the ones before them are only a batch of 1."""
    return shape[-axes:] if len(shape) >= axes and math.prod(shape[:-axes]) == 1 else None


def ways_of_stored(shape: Shape, head: Head, frame: Frame) -> Ways:
    """For an output whose shape in the file is known."""
    ways: Ways = {}
    planes, table = _last(shape, 3), _last(shape, 2)
    if planes and head.channel_axis(planes, frame) == 0:
        ways["nchw"] = shape
    if planes and head.channel_axis(turned(planes, "nhwc"), frame) == 0:
        ways["nhwc"] = shape
    if table and not ways and 1 not in table:
        if head.channel_axis(table, frame) is not None:
            ways[None] = shape
        if head.channel_axis(table[::-1], frame) is not None:
            ways["transposed"] = shape
    return ways or {None: shape}


def ways_of_flat(shape: Shape, head: Head, frame: Frame) -> Ways:
    """For a file that holds the values of this shape, perhaps the other way round."""
    ways = ways_of_stored(shape, head, frame)
    layout = next(iter(ways))
    usual = turned(shape, layout)
    if layout in MAPS:
        other: Arrangement | None = "nhwc" if layout == "nchw" else "nchw"
        return ways if usual[-3] == 1 else {layout: shape, other: _as_stored(usual, other)}
    table = _last(usual, 2)
    if table and 1 not in table and head.channel_axis(table, frame) is not None:
        other = None if layout else "transposed"
        return {layout: shape, other: _as_stored(usual, other)}
    return ways


def other_ways(shape: Shape) -> Ways:
    """However a device might turn an output, whatever the head."""
    if len(shape) >= 3 and 1 not in shape[-3:]:
        return {"nhwc": _as_stored(shape, "nhwc")}
    if len(shape) >= 2 and 1 not in shape[-2:]:
        return {"transposed": _as_stored(shape, "transposed")}
    return {}


def channel_axis(shape: Shape, head: Head, frame: Frame) -> int | None:
    """Counted from the end, of a shape that may have a batch axis."""
    for axes in (4, 3, 2):
        core = _last(shape, axes)
        axis = head.channel_axis(core, frame) if core else None
        if axis is not None and (axes < 4 or shape[-4] > 1):
            return axis % axes - axes
    return None


@dataclass(frozen=True)
class Structure:
    """Of outputs read in one way. Read rightly, a channel has a level of its own, and a map's
    neighbouring cells are alike. Read wrongly, each channel is a mixture of all."""

    roughness: float  # the mean step between neighbours, along the rougher axis
    busy: float  # the share of cells at which some channel leaves its usual value
    contrast: float  # the sum of squares between channels, beyond what chance gives
    chance: float  # how much of that may still be chance

    @classmethod
    def of(cls, outputs: Iterable[tuple[Sequence[Array], int]]) -> "Structure":
        """Each output is given by its arrays for some samples, and the axis of its channels."""
        roughness = contrast = chance = 0.0
        busy_cells = cells = 0
        for arrays, axis in outputs:
            values = np.moveaxis(np.stack(arrays).astype(np.float32), axis, 0)
            # Masked logits and overflows would outweigh all else.
            values = np.clip(np.nan_to_num(values), -65_504, 65_504)
            inner = [each for each in range(2, values.ndim) if values.shape[each] > 1][-2:]
            steps = [float(np.abs(np.diff(values, axis=each)).mean()) for each in inner]
            roughness += max(steps, default=0) * values.size
            channels = values.reshape(len(values), -1)
            usual = np.median(channels[:, :: channels.shape[1] // 500 | 1], axis=1, keepdims=True)
            busy_cells += int((channels != usual).any(axis=0).sum())
            cells += channels.shape[1]
            means = channels.mean(axis=1, dtype=np.float64)
            within = float(channels.var(axis=1).mean())
            freedom = len(channels) - 1
            contrast += float(means.var()) * values.size - freedom * within
            chance += 8 * math.sqrt(2 * freedom) * within
        return cls(roughness, busy_cells / max(cells, 1), contrast, chance)

    def is_smoother_than(self, other: "Structure") -> bool:
        return self.roughness < 0.75 * other.roughness

    def has_more_contrast_than(self, other: "Structure") -> bool:
        return self.contrast > max(self.chance, 3 * other.contrast)

    def is_likelier_map_than(self, other: "Structure") -> bool:
        if self.is_smoother_than(other) or other.is_smoother_than(self):
            return self.is_smoother_than(other)
        # In a map that is nearly blank, each object lies in one cell, unless it is misread.
        fewer, more = sorted((self.busy, other.busy))
        if fewer < 0.1:
            return self.busy == fewer < more / 2
        return self.has_more_contrast_than(other)


def correlation(first: Array, second: Array) -> float:
    """Of two runs' values in the same order. It is 0 where either never varies."""
    step = first.size // 500_000 | 1
    ours, theirs = (np.nan_to_num(side.ravel()[::step]).astype(float) for side in (first, second))
    if first.size != second.size or not first.size:
        return 0.0
    ours -= ours.mean()
    theirs -= theirs.mean()
    lengths = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    return float(ours @ theirs) / lengths if lengths else 0.0
