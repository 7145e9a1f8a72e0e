"""`windows`."""

from dataclasses import dataclass, field, replace
from typing import Self

from tensormill.image_io.limits import UnusableImageError, require_within
from tensormill.recipes.steps.base import Geometry, KeyedStep, Scale, SpatialStep
from tensormill.recipes.steps.state import Bounds, Placement, RecipeError, Size


@dataclass(frozen=True)
class Windows(KeyedStep, SpatialStep):
    """The steps after it work on the whole image, which is cut up as it is written."""

    size: Size
    stride: Size = field(metadata={"help": "From one window to the next."})

    def corners(self, size: Size) -> list[tuple[int, int]]:
        """Top and left, row by row. The last of each side is shifted inward, as in mmseg."""
        tops, lefts = self._starts(size)
        return [(top, left) for top in tops for left in lefts]

    def check(self, bounds: Bounds) -> None:
        if self.stride[0] > self.size[0] or self.stride[1] > self.size[1]:
            raise RecipeError("a stride over the size would leave pixels out")
        if bounds.max_size[0] < self.size[0] or bounds.max_size[1] < self.size[1]:
            raise RecipeError("the steps before it leave less than one window; pad first")
        bounds.min_size = bounds.max_size = self.size

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        if size[0] < self.size[0] or size[1] < self.size[1]:
            raise UnusableImageError(f"{size[1]}x{size[0]} is less than one window; pad it first")
        tops, lefts = self._starts(size)
        height, width = self.size
        require_within(len(lefts) * width, len(tops) * height, max_pixels, " in its windows")
        return size, placement

    def operation(self, size: Size) -> None:
        return None

    def scaled(self, scale: Scale) -> Self:
        return replace(self, size=scale(self.size), stride=scale(self.stride))

    def torchvision(self) -> None:
        """It has no sliding windows."""

    def _starts(self, size: Size) -> list[list[int]]:
        """The windows' tops, and their lefts."""
        return [
            [*range(0, side - window, stride), side - window]
            for side, window, stride in zip(size, self.size, self.stride, strict=True)
        ]
