"""`mirror`."""

from dataclasses import dataclass
from typing import Self

from tensormill.recipes.steps.base import Geometry, ScalarStep, Scale, SpatialStep
from tensormill.recipes.steps.state import Bounds, Placement, RecipeError, Size


@dataclass(frozen=True)
class Mirror(ScalarStep, SpatialStep):
    """Each tensor is followed by a copy with left and right swapped, made as it is written."""

    is_on: bool

    def check(self, bounds: Bounds) -> None:
        if not self.is_on:
            raise RecipeError("write `mirror: true`, or remove the step")
        if bounds.order == "nv12":
            raise RecipeError("nv12 cannot be mirrored; use `layout: hwc`")

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        return size, placement

    def operation(self, size: Size) -> None:
        return None

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> None:
        """Its transforms give one tensor for an image."""
