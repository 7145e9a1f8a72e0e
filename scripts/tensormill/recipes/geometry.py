"""The sizes and offsets of resizing, cropping and padding.

Each formula keeps the order of operations of the libraries that it stands for, because another
order sometimes rounds to another pixel.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from tensormill.recipes.steps import Crop, Pad, Resize, Rounding, Size

_ROUND: dict[Rounding, Callable[[float], int]] = {
    "floor": math.floor,
    "half-even": round,
    "half-up": lambda value: math.floor(value + 0.5),
    "ceil": math.ceil,
}


def resized(step: Resize, size: Size) -> Size:
    (height, width), (box_height, box_width) = size, step.size
    exact: tuple[float, float]
    if step.rule == "stretch":
        exact = step.size
    elif step.rule == "short-side":
        long = box_height * max(size) / min(size)
        exact = (long, box_height) if width <= height else (box_height, long)
    elif step.rule == "height":
        exact = (box_height, min(box_height * (width / height), box_width))
    elif step.divide:
        ratio = (max if step.rule == "fit" else min)(height / box_height, width / box_width)
        exact = (height / ratio, width / ratio)
    else:
        scale = (min if step.rule == "fit" else max)(box_height / height, box_width / width)
        exact = (height * scale, width * scale)
    sides = [max(_ROUND[step.rounding](side), 1) for side in exact]
    # 500.0000001 must not round up out of the box, nor 499.9999999 down into it.
    if step.rule in ("fit", "cover"):
        sides = list(map(min if step.rule == "fit" else max, sides, step.size))
    return sides[0], sides[1]


def crop_origin(step: Crop, size: Size) -> Size:
    """The offset moves it only as far as the image reaches."""
    top, left = (
        max(min(_ROUND[step.rounding]((has - kept) / 2) + offset, has - kept), 0)
        for has, kept, offset in zip(size, step.size, step.offset, strict=True)
    )
    return top, left


def padded(step: Pad, size: Size) -> Size:
    """A side that is long enough already stays as it is."""
    height, width = map(max, size, step.size or size)
    multiple = step.multiple or 1
    return height + -height % multiple, width + -width % multiple


def pad_origin(step: Pad, size: Size) -> Size:
    """An odd pixel goes to the bottom and the right."""
    height, width = padded(step, size)
    return (
        (0, 0) if step.anchor == "top-left" else ((height - size[0]) // 2, (width - size[1]) // 2)
    )


@dataclass(frozen=True)
class Placement:
    """Where the whole decoded image lies in the tensor, in the tensor's pixels."""

    top: float
    left: float
    height: float
    width: float

    def moved(self, down: int, right: int) -> "Placement":
        return replace(self, top=self.top + down, left=self.left + right)

    def scaled(self, old: Size, new: Size) -> "Placement":
        top, height = (value * new[0] / old[0] for value in (self.top, self.height))
        left, width = (value * new[1] / old[1] for value in (self.left, self.width))
        return Placement(top, left, height, width)
