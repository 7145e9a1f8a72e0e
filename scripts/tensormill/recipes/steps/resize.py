"""`resize`."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Self

from tensormill.pictures.limits import require_within
from tensormill.recipes.steps.base import (
    ROUND,
    Geometry,
    KeyedStep,
    Library,
    Operation,
    Rounding,
    Scale,
    SpatialStep,
)
from tensormill.recipes.steps.state import UNBOUNDED, Bounds, Placement, RecipeError, Size

Filter = Literal["nearest", "bilinear", "bicubic", "lanczos", "area", "box", "hamming"]
Rule = Literal["stretch", "short-side", "fit", "cover", "height"]
FILTERS = {
    "pillow": ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
    "opencv": ("nearest", "bilinear", "bicubic", "lanczos", "area"),
}


@dataclass(frozen=True)
class Resize(KeyedStep, SpatialStep):
    rule: Rule
    size: Size
    filter: Filter = "bilinear"
    library: Library = field(
        default="pillow",
        metadata={"help": "By default, the one that decodes.", "from_decoder": lambda same: same},
    )
    rounding: Rounding = "floor"
    divide: bool = field(
        default=False,
        metadata={"help": "For fit and cover: divide by the inverse of the scale, as timm does."},
    )

    def new_size(self, size: Size) -> Size:
        """In the libraries' own order of operations, since another may round to another pixel."""
        (height, width), (box_height, box_width) = size, self.size
        exact: tuple[float, float]
        if self.rule == "stretch":
            exact = self.size
        elif self.rule == "short-side":
            long = box_height * max(size) / min(size)
            exact = (long, box_height) if width <= height else (box_height, long)
        elif self.rule == "height":
            exact = (box_height, min(box_height * (width / height), box_width))
        elif self.divide:
            ratio = (max if self.rule == "fit" else min)(height / box_height, width / box_width)
            exact = (height / ratio, width / ratio)
        else:
            scale = (min if self.rule == "fit" else max)(box_height / height, box_width / width)
            exact = (height * scale, width * scale)
        sides = [max(ROUND[self.rounding](side), 1) for side in exact]
        # 500.0000001 must not round up out of the box, nor 499.9999999 down into it.
        if self.rule in ("fit", "cover"):
            sides = list(map(min if self.rule == "fit" else max, sides, self.size))
        return sides[0], sides[1]

    def with_size(self, size: Size) -> Self:
        if self.rule == "short-side" and size[0] != size[1]:  # as timm does
            return replace(self, size=size, rule="cover", rounding="half-even", divide=True)
        return replace(self, size=size)

    def check(self, bounds: Bounds) -> None:
        if self.filter not in FILTERS[self.library]:
            filters = ", ".join(FILTERS[self.library])
            raise RecipeError(f"{self.library} has no {self.filter} filter, only {filters}")
        if bounds.dtype not in (("uint8",) if self.library == "pillow" else ("uint8", "float32")):
            raise RecipeError(
                f"{self.library} cannot resize {bounds.dtype}; move the cast after it"
            )
        if self.rule == "short-side" and self.size[0] != self.size[1]:
            raise RecipeError("short-side takes one number; for two, use the rule cover")
        known = bounds.kind().size
        bounds.resized = True
        if known or self.rule == "stretch":
            bounds.min_size = bounds.max_size = self.new_size(known or self.size)
        elif self.rule in ("short-side", "cover"):
            bounds.min_size, bounds.max_size = self.size, UNBOUNDED
        else:
            bounds.min_size = self.size[0] if self.rule == "height" else 1, 1
            bounds.max_size = self.size

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        new = self.new_size(size)
        require_within(*new[::-1], max_pixels, " after resizing")
        return new, placement.scaled(size, new)

    def operation(self, size: Size) -> Operation:
        new = self.new_size(size)
        if self.library == "opencv":
            from tensormill.recipes import opencv

            return partial(opencv.resize, size=new, filter_=self.filter)
        from tensormill.pictures.pixels import Box
        from tensormill.recipes.resample import PillowResize

        return PillowResize(size, new, self.filter, Box(0, 0, *new))

    def scaled(self, scale: Scale) -> Self:
        return self.with_size(scale(self.size))

    def torchvision(self) -> Operation | None:
        def resize(image: Any) -> Any:
            from torchvision.transforms import InterpolationMode, functional

            size = self.size if self.rule == "stretch" else self.size[0]
            return functional.resize(image, size, InterpolationMode(self.filter))

        has_rule = self.rule == "stretch" or (self.rule, self.rounding) == ("short-side", "floor")
        return resize if self.library == "pillow" and has_rule else None
