"""Heads with a value for each pixel: a class, or a colour."""

import math
from collections.abc import Iterator, Sequence

from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import FLOATS, Guess, Head, RawFiles, is_whole, unbatched
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec

_STRIDES = (1, 2, 4, 8, 16, 32)
_MAP_TYPES = ("int64", "int32", "uint8")


class _Planes(Head):
    """A raw file is taken to have its channels where the input has them."""

    def _spec(self, dtype: str, channels: int, size: Size) -> Spec:
        if self.expected.channels_first:
            return Spec(dtype, (channels, *size))
        return Spec(dtype, (*size, channels))

    def _channels_first(self, values: Array, channels: Sequence[int]) -> Array | None:
        axes = (0, 2) if self.expected.channels_first else (2, 0)
        for axis in axes:
            if values.ndim == 3 and values.shape[axis] in channels:
                return np.moveaxis(values, axis, 0)
        return None


class ClassMap(_Planes):
    """Gives classes x height x width logits, or height x width classes."""

    name = "class-map"
    may_repeat = True

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        height, width = frame.size
        for stride in _STRIDES:
            grid = math.ceil(height / stride), math.ceil(width / stride)
            for dtype in files.dtypes():
                yield Guess((self._spec(dtype, self.expected.classes, grid),))
            for dtype in files.dtypes(_MAP_TYPES):
                yield Guess((Spec(dtype, grid),), is_usual=stride == 1)

    def expects(self, frame: Frame) -> str:
        height, width = frame.size
        return (
            f"logits of {self.expected.classes:,} classes or a class map, "
            f"for a tensor of {height}x{width}"
        )

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        classes = self.expected.classes
        logits = self._channels_first(unbatched(values, 3), [classes])
        if logits is not None:
            return logits
        if values.shape[-1:] == (1,):
            values = values[..., 0]
        values = unbatched(values, 2)
        if values.ndim != 2 or not values.size or not is_whole(values):
            raise self.misfit(outputs, frame)
        if values.min() < 0 or values.max() >= classes:
            raise BadResultError(
                f"classes from {values.min()} to {values.max()}, but `classes` is {classes:,}"
            )
        return values.astype(np.int32)


class Pixels(_Planes):
    """Gives channels x height x width, on the model's own scale of values."""

    name = "pixels"

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for channels in (1, 3):
            for dtype in files.dtypes((*FLOATS, "uint8")):
                yield Guess((self._spec(dtype, channels, self._size(frame)),))

    def expects(self, frame: Frame) -> str:
        height, width = self._size(frame)
        return f"an image of {height}x{width}, which the truth's size calls for"

    def decode(self, outputs: Named, frame: Frame) -> Array:
        [values] = outputs.values()
        planes = self._channels_first(unbatched(values[None], 3), (1, 3))
        if planes is None or planes.shape[1:] != self._size(frame):
            raise self.misfit(outputs, frame)
        return planes

    def _size(self, frame: Frame) -> Size:
        height, width = frame.size
        return height * self.expected.scale, width * self.expected.scale
