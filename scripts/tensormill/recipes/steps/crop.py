"""`crop`."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from tensormill.image_io.limits import UnusableImageError
from tensormill.recipes.steps.base import (
    ROUND,
    Geometry,
    KeyedStep,
    Operation,
    Rounding,
    Scale,
    SpatialStep,
)
from tensormill.recipes.steps.state import Bounds, Placement, RecipeError, Size


@dataclass(frozen=True)
class Crop(KeyedStep, SpatialStep):
    size: Size
    rounding: Rounding = "half-even"
    offset: tuple[int, int] = field(
        default=(0, 0), metadata={"help": "Pixels down and right of the centre."}
    )

    def box(self, size: Size) -> tuple[int, int, int, int]:
        """Top, left, bottom and right. The offset moves it only as far as the image reaches."""
        height, width = self.size
        top = self._start(size[0] - height, self.offset[0])
        left = self._start(size[1] - width, self.offset[1])
        return top, left, top + height, left + width

    def _start(self, spare: int, offset: int) -> int:
        """Along a side that has `spare` pixels more than the crop."""
        start = ROUND[self.rounding](spare / 2) + offset
        return max(min(start, spare), 0)

    def check(self, bounds: Bounds) -> None:
        # With no resize before it, the user's own images decide.
        bound = bounds.min_size if bounds.resized else bounds.max_size
        if bound[0] < self.size[0] or bound[1] < self.size[1]:
            raise RecipeError(
                f"{self.size[0]}x{self.size[1]} is more than the {bound[0]}x{bound[1]} that the "
                "steps before it can leave; resize larger, or pad first"
            )
        bounds.min_size = bounds.max_size = self.size

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        height, width = self.size
        top, left, _, _ = self.box(size)
        if size[0] < height or size[1] < width:
            raise UnusableImageError(f"{size[1]}x{size[0]} is too small to crop {width}x{height}")
        return self.size, placement.moved(-top, -left)

    def operation(self, size: Size) -> Operation:
        from tensormill.image_io.pixels import Box, as_array

        box = Box(*self.box(size))
        return lambda pixels: box.of(as_array(pixels))

    def scaled(self, scale: Scale) -> Self:
        return replace(self, size=scale(self.size))

    def torchvision(self) -> Operation | None:
        def crop(image: Any) -> Any:
            from torchvision.transforms import functional

            if self.rounding == "half-even":
                return functional.center_crop(image, self.size)
            top, left = (image.height - self.size[0]) // 2, (image.width - self.size[1]) // 2
            return functional.crop(image, top, left, *self.size)

        return crop if self.rounding in ("half-even", "floor") and self.offset == (0, 0) else None
