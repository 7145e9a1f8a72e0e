"""Heads with a value for each pixel: a class, or a colour."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensormill.exports.geometry import Array, Frame
from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import FLOATS, Guess, Head, is_whole, unbatched
from tensormill.scoring.runners.outputs import BadResultError, Named, Spec

_STRIDES = (1, 2, 4, 8, 16, 32)
_MAP_TYPES = ("int64", "int32", "uint8")


class _Planes(Head):
    """A raw file is taken to have its channels where the input has them."""

    def _spec(self, dtype: str, channels: int, size: Size) -> Spec:
        first = self.expected.channels_first
        return Spec(dtype, (channels, *size) if first else (*size, channels))

    def _channels_first(self, values: Array, channels: Sequence[int]) -> Array | None:
        axes = (0, 2) if self.expected.channels_first else (2, 0)
        found = (axis for axis in axes if values.ndim == 3 and values.shape[axis] in channels)
        return next((np.moveaxis(values, axis, 0) for axis in found), None)


class ClassMap(_Planes):
    """Gives classes x height x width logits, or height x width classes."""

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        for stride in _STRIDES:
            grid = -(-frame.size[0] // stride), -(-frame.size[1] // stride)
            for dtype in self.dtypes():
                yield Guess((self._spec(dtype, self.expected.classes, grid),))
            for dtype in self.dtypes(_MAP_TYPES):
                yield Guess((Spec(dtype, grid),), stride == 1)

    def expects(self, frame: Frame) -> str:
        return (
            f"logits of {self.expected.classes:,} classes or a class map, "
            f"for a tensor of {frame.size[0]}x{frame.size[1]}"
        )

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values], classes = outputs.values(), self.expected.classes
        if (logits := self._channels_first(unbatched(values, 3), [classes])) is not None:
            return logits
        values = unbatched(values[..., 0] if values.shape[-1:] == (1,) else values, 2)
        if values.ndim != 2 or not values.size or not is_whole(values):
            raise self.misfit(outputs, frame)
        if values.min() < 0 or values.max() >= classes:
            raise BadResultError(
                f"classes from {values.min()} to {values.max()}, but `classes` is {classes:,}"
            )
        return values.astype(np.int32)


class Pixels(_Planes):
    """Gives channels x height x width, on the model's own scale of values."""

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        size = frame.size[0] * self.expected.scale, frame.size[1] * self.expected.scale
        for channels in (1, 3):
            for dtype in self.dtypes((*FLOATS, "uint8")):
                yield Guess((self._spec(dtype, channels, size),))

    def expects(self, frame: Frame) -> str:
        height, width = (side * self.expected.scale for side in frame.size)
        return f"an image of {height}x{width}, which the truth's size calls for"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        planes = self._channels_first(unbatched(values[None], 3), (1, 3))
        size = tuple(side * self.expected.scale for side in frame.size)
        if planes is None or planes.shape[1:] != size:
            raise self.misfit(outputs, frame)
        return planes
