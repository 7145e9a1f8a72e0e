"""What padding means for reading a run's outputs: some devices cut it off, and some fill it."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import BadResultError, Layout, Named, Outputs, layout_of
from tensormill.scoring.real_positions import Extent, RealPositions
from tensormill.scoring.settling.axes import correlation

_FOLLOWS_LENGTH = 0.95  # a correlation of the results' sizes with the samples' lengths


class WithoutPadding(Outputs):
    """Settled outputs, cut to the real positions."""

    def __init__(self, whole: Outputs) -> None:
        super().__init__(whole.record)
        self.names = whole.names
        self.signature = whole.signature
        self._whole = whole

    def has(self, row: int) -> bool:
        return self._whole.has(row)

    def layout(self, row: int) -> Layout:
        return layout_of(self.read(row).values())

    def read(self, row: int) -> Named:
        named = self._whole.read(row).items()
        return {name: self._whole.real_part(row, name, values) for name, values in named}


def is_cut(source: Outputs, head: Head, positions: RealPositions) -> bool:
    """Whether the results' sizes follow the samples' own lengths, and not the padded ones."""
    if head.knows_shapes and not head.has_positions:
        return False
    sizes = []
    extents = []
    for row in filter(source.has, positions.spread_rows):
        extent = positions.extent(row)
        with suppress(BadResultError):  # it is listed with the others
            if extent:
                sizes.append(sum(spec.nbytes for spec in source.layout(row)))
                extents.append(extent)
    padded = [extent.padded for extent in extents]
    if len(set(zip(padded, sizes, strict=True))) == len(set(padded)):
        return False
    real = [extent.real for extent in extents]
    return correlation(np.array(sizes), np.array(real)) > _FOLLOWS_LENGTH


def cut_frames(frames: Sequence[Frame], positions: RealPositions) -> list[Frame]:
    """As they would be if no sample were padded."""
    extents = map(positions.extent, range(len(frames)))
    return [
        Frame.whole((1, extent.real)) if extent else frame
        for frame, extent in zip(frames, extents, strict=True)
    ]


def padded_again(values: Array, axes: Sequence[int], extent: Extent) -> Array:
    """Puts zeros where a device has cut off the padding."""
    for axis in axes:
        if values.ndim >= -axis and values.shape[axis] == extent.real:
            real = np.moveaxis(values, axis, 0)
            whole = np.zeros((extent.padded, *real.shape[1:]), values.dtype)
            whole[extent.along(extent.padded)] = real
            values = np.moveaxis(whole, 0, axis)
    return values
