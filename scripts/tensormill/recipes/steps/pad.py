"""`pad`."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tensormill.image_io.limits import require_within
from tensormill.recipes.steps.base import Geometry, KeyedStep, Operation, Scale, SpatialStep
from tensormill.recipes.steps.state import (
    UNBOUNDED,
    Bounds,
    Placement,
    RecipeError,
    Side,
    Size,
    Values,
)

Anchor = Literal["center", "top-left"]


@dataclass(frozen=True)
class Pad(KeyedStep, SpatialStep):
    size: Size | None = None
    multiple: Side | None = None
    anchor: Anchor = "center"
    value: Values = (0,)

    def new_size(self, size: Size) -> Size:
        """A side that is long enough already stays as it is."""
        height, width = map(max, size, self.size or size)
        multiple = self.multiple or 1
        return height + -height % multiple, width + -width % multiple

    def origin(self, size: Size) -> tuple[int, int]:
        """An odd pixel goes to the bottom and the right."""
        height, width = size if self.anchor == "top-left" else self.new_size(size)
        return (height - size[0]) // 2, (width - size[1]) // 2

    def check(self, bounds: Bounds) -> None:
        if not (self.size or self.multiple):
            raise RecipeError("give a size or a multiple")
        bounded = bounds.max_size != UNBOUNDED
        if self.size and bounded and all(map(operator.gt, bounds.min_size, self.size)):
            raise RecipeError("the image is always larger than that; did you mean to crop?")
        values = bounds.per_channel(self.value)
        if bounds.dtype == "uint8" and not all(value in range(256) for value in values):
            raise RecipeError("before a cast, the value must be whole and from 0 to 255")
        pairs = zip(bounds.ranges, values, strict=True)
        bounds.ranges = [(min(*ends, value), max(*ends, value)) for ends, value in pairs]
        bounds.min_size = self.new_size(bounds.min_size)
        bounds.max_size = self.new_size(bounds.max_size)

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        height, width = self.new_size(size)
        require_within(width, height, max_pixels, " after padding")
        return (height, width), placement.moved(*self.origin(size))

    def operation(self, size: Size) -> Operation | None:
        import numpy as np

        from tensormill.image_io.pixels import as_array

        new = self.new_size(size)
        top, left = self.origin(size)

        def pad(pixels: Any) -> Any:
            array = as_array(pixels)
            canvas = np.empty_like(array, shape=(*new, array.shape[2]))
            canvas[...] = self.value
            canvas[top : top + size[0], left : left + size[1]] = array
            return canvas

        return pad if new != size else None

    def scaled(self, scale: Scale) -> Self:
        return replace(self, size=scale(self.size) if self.size else None)

    def torchvision(self) -> None:
        """Its padding takes margins, not a size."""
