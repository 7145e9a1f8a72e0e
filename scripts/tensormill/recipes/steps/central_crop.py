"""`central_crop`, as TensorFlow has it."""

from dataclasses import dataclass
from typing import Any, Self

from tensormill.recipes.steps.base import Geometry, Operation, ScalarStep, Scale, SpatialStep
from tensormill.recipes.steps.state import UNBOUNDED, Bounds, Placement, RecipeError, Size


@dataclass(frozen=True)
class CentralCrop(ScalarStep, SpatialStep):
    fraction: float  # of each side, that is kept

    @classmethod
    def syntax(cls) -> dict[str, Any]:
        return {"central_crop": float}

    def margins(self, size: Size) -> tuple[int, int]:
        top, left = (int((side - side * self.fraction) / 2) for side in size)
        return top, left

    def new_size(self, size: Size) -> Size:
        top, left = self.margins(size)
        return size[0] - 2 * top, size[1] - 2 * left

    def check(self, bounds: Bounds) -> None:
        if not 0.01 <= self.fraction <= 1:
            raise RecipeError("give the part of each side that is kept, from 0.01 to 1")
        bounds.min_size = self.new_size(bounds.min_size)
        if bounds.max_size != UNBOUNDED:
            bounds.max_size = self.new_size(bounds.max_size)

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        top, left = self.margins(size)
        return self.new_size(size), placement.moved(-top, -left)

    def operation(self, size: Size) -> Operation:
        from tensormill.image_io.pixels import Box, as_array

        top, left = self.margins(size)
        box = Box(top, left, size[0] - top, size[1] - left)
        return lambda pixels: box.of(as_array(pixels))

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> None:
        """Its crops take a size, not a fraction."""
