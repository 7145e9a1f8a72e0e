"""What a recipe's steps do to pixels."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.pictures.pixels import Box, Pixels, as_array, as_words, channels_of
from tensormill.recipes.check import OPERATORS
from tensormill.recipes.lookup import LookUp
from tensormill.recipes.resample import Resampling
from tensormill.recipes.steps import Arithmetic, Cast, Filter, Order, Recipe, Size, Values


@dataclass(frozen=True)
class PillowResize:
    """A resize, and the crop after it."""

    old: Size
    new: Size
    filter: Filter
    wanted: Box

    @cached_property
    def resampling(self) -> Resampling:
        return Resampling(self.old, self.new, self.filter, self.wanted)

    def __call__(self, pixels: Pixels) -> Pixels:
        words = as_words(pixels, self.resampling.needed)
        return self.resampling(words)[..., : channels_of(pixels)]


def resize_with_opencv(pixels: Pixels, size: Size, filter_: Filter) -> Pixels:
    from tensormill.recipes import opencv

    return opencv.resize(as_array(pixels), size, filter_)


def pad(pixels: Pixels, size: Size, box: Box, value: Values) -> Pixels:
    array = as_array(pixels)
    canvas = np.empty_like(array, shape=(*size, array.shape[2]))
    canvas[...] = value
    box.of(canvas)[...] = array
    return canvas


class ValueChange:
    """Casts and arithmetic. A byte has only 256 values, so for bytes they are done beforehand."""

    def __init__(self, steps: Recipe, order: Order) -> None:
        self._steps, self._order = steps, order
        self._look_up = cache(self._tables_for)

    def __call__(self, pixels: Pixels) -> Pixels:
        array = as_array(pixels)
        if array.dtype == np.uint8:
            return self._look_up(array.shape[2])(array)
        return _computed(array.transpose(2, 0, 1), self._steps).transpose(1, 2, 0)

    def _tables_for(self, channels: int) -> LookUp:
        every_byte = np.tile(np.arange(256, dtype=np.uint8), (channels, 1, 1))
        return LookUp(_computed(every_byte, self._steps)[:, 0], self._order)


def _computed(planes: NDArray[Any], steps: Recipe) -> NDArray[Any]:
    for step in steps:
        if isinstance(step, Cast):
            planes = np.ascontiguousarray(planes, dtype=step.dtype)
        elif isinstance(step, Arithmetic):
            values = np.array(step.values, planes.dtype).reshape(-1, 1, 1)
            planes = OPERATORS[step.operator](planes, values)
    return planes
