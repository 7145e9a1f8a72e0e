"""The way of an image of one size through a recipe's steps, worked out before any pixel is read."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from tensormill.pictures.limits import UnusableImageError, require_within
from tensormill.pictures.pixels import Box, Pixels, as_array
from tensormill.recipes import geometry
from tensormill.recipes.geometry import Placement
from tensormill.recipes.moves import PillowResize, ValueChange, pad, resize_with_opencv
from tensormill.recipes.steps import (
    Arithmetic,
    Cast,
    Crop,
    Layout,
    Order,
    Pad,
    Recipe,
    Resize,
    Size,
    find,
)

Move = Callable[[Pixels], Pixels]
_ON_VALUES = (Cast, Arithmetic, Layout)
_SIZES_KEPT = 256  # most datasets have a few sizes that are common


@dataclass(frozen=True)
class Route:
    moves: tuple[Move, ...]
    size: Size  # at the end
    placement: Placement
    needed: Box  # the part of the image that reaches the tensor

    def follow(self, pixels: Pixels, start: int = 0) -> Pixels:
        for move in self.moves[start:]:
            pixels = move(pixels)
        return pixels

    def follow_words(self, words: NDArray[np.uint8], channels: slice) -> Pixels:
        """From the `needed` part alone, with four bytes to a pixel."""
        if self.moves and isinstance(first := self.moves[0], PillowResize):
            return self.follow(first.resampling(words)[..., channels], 1)
        return self.follow(words[..., channels])


class Router:
    """One recipe's routes. What does not depend on an image's size is worked out once."""

    def __init__(self, steps: Recipe, max_pixels: int) -> None:
        self.order: Order = next((step.order for step in find(steps, Layout)), "chw")
        self._max_pixels = max_pixels
        self._stages: list[ValueChange | Resize | Crop | Pad] = []
        for on_values, run in groupby(steps, lambda step: isinstance(step, _ON_VALUES)):
            if on_values:
                self._stages.append(ValueChange(tuple(run), self.order))
            else:
                self._stages += (step for step in run if isinstance(step, Resize | Crop | Pad))
        self.route = lru_cache(_SIZES_KEPT)(self._route)

    def _route(self, size: Size) -> Route:
        """Steps that do nothing to such an image are left out, and those that can be joined are."""
        whole, placement = Box(0, 0, *size), Placement(0, 0, *size)
        moves: list[Move] = []
        for stage in self._stages:
            if isinstance(stage, ValueChange):
                moves.append(stage)
            else:
                size, placement = _add_move(moves, stage, size, placement, self._max_pixels)
        first = moves[0] if moves else None
        needed = first.resampling.needed if isinstance(first, PillowResize) else whole
        return Route(tuple(moves), size, placement, needed)


def _add_move(
    moves: list[Move], step: Resize | Crop | Pad, size: Size, placement: Placement, max_pixels: int
) -> tuple[Size, Placement]:
    if isinstance(step, Resize):
        new = geometry.resized(step, size)
        require_within(*new[::-1], max_pixels, " after resizing")
        if step.library == "pillow":
            moves.append(PillowResize(size, new, step.filter, Box(0, 0, *new)))
        else:
            moves.append(partial(resize_with_opencv, size=new, filter_=step.filter))
        return new, placement.scaled(size, new)
    if isinstance(step, Pad):
        new, (top, left) = geometry.padded(step, size), geometry.pad_origin(step, size)
        require_within(*new[::-1], max_pixels, " after padding")
        if new != size:
            box = Box(top, left, top + size[0], left + size[1])
            moves.append(partial(pad, size=new, box=box, value=step.value))
        return new, placement.moved(top, left)
    (height, width), (top, left) = step.size, geometry.crop_origin(step, size)
    if size[0] < height or size[1] < width:
        raise UnusableImageError(f"{size[1]}x{size[0]} is too small to crop {width}x{height}")
    box = Box(top, left, top + height, left + width)
    if moves and isinstance(last := moves[-1], PillowResize) and last.wanted.size == last.new:
        moves[-1] = replace(last, wanted=box)
    else:
        moves.append(lambda pixels: box.of(as_array(pixels)))
    return step.size, placement.moved(-top, -left)
