"""Following a recipe with no image: what it gives, or why it cannot work."""

import math
import operator
from dataclasses import dataclass

from tensormill.recipes import geometry
from tensormill.recipes.steps import (
    Aipp,
    Arithmetic,
    Cast,
    Color,
    Crop,
    Decode,
    Dtype,
    Layout,
    Order,
    Pad,
    Recipe,
    RecipeError,
    Resize,
    Size,
    Step,
    Values,
    find,
    to_json,
)

OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_ANY = 10**9  # as a side: no upper bound
_ITEM_BYTES = {"uint8": 1, "float16": 2, "float32": 4, "float64": 8}
_LARGEST = {"uint8": 255.999, "float16": 65504.0, "float32": 3.4e38, "float64": 1.7e308}
_SMALLEST = {"float16": 6e-8, "float32": 1.5e-45, "float64": 5e-324}
FILTERS = {
    "pillow": ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
    "opencv": ("nearest", "bilinear", "bicubic", "lanczos", "area"),
}


@dataclass(frozen=True)
class TensorKind:
    dtype: Dtype
    order: Order
    color: Color
    size: Size | None  # None where it depends on the image

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3

    def shape(self, size: Size) -> tuple[int, int, int]:
        return (self.channels, *size) if self.order == "chw" else (*size, self.channels)

    def bytes(self, size: Size) -> int:
        return math.prod(self.shape(size)) * _ITEM_BYTES[self.dtype]

    def __str__(self) -> str:
        sides = "x".join(map(str, self.size)) if self.size else "HxW"
        shape = f"{self.channels}x{sides}" if self.order == "chw" else f"{sides}x{self.channels}"
        return f"{self.dtype} {shape} {'grey' if self.color == 'grey' else self.color.upper()}"


def check(recipe: Recipe) -> TensorKind:
    """Raise a RecipeError if no image, or not every image, could go through."""
    kinds = [type(step) for step in recipe if not isinstance(step, Aipp)]
    if not isinstance(recipe[0], Decode) or kinds.count(Decode) > 1:
        raise RecipeError("decode comes once, as the first step")
    if kinds[-1] is not Layout or kinds.count(Layout) > 1:
        raise RecipeError("end the steps with one `layout: chw` or `layout: hwc`")
    state = _State(recipe[0].color, find(recipe, Layout)[0].order)
    for step in recipe:
        try:
            state.follow(step)
        except RecipeError as error:
            raise RecipeError(f"{next(iter(to_json((step,))[0]))}: {error}") from None
    if find(recipe[:-1], Aipp):
        raise RecipeError("aipp comes once, after the layout")
    return state.kind()


class _State:
    """What is known of the array between two steps."""

    def __init__(self, color: Color, order: Order) -> None:
        self._color, self._order = color, order
        self.dtype: Dtype = "uint8"
        self._least, self._most = (1, 1), (_ANY, _ANY)
        self._resized = False
        self._ranges = [(0.0, 255.0)] * (1 if color == "grey" else 3)

    def kind(self) -> TensorKind:
        size = self._least if self._least == self._most else None
        return TensorKind(self.dtype, self._order, self._color, size)

    def follow(self, step: Step) -> None:
        match step:
            case Resize():
                self._resize(step)
            case Crop():
                self._crop(step)
            case Pad():
                self._pad(step)
            case Cast():
                self.dtype = step.dtype
            case Arithmetic():
                self._arithmetic(step)
            case Aipp():
                self._aipp(step)
        low, high = min(min(self._ranges)), max(map(max, self._ranges))
        if max(high, -low) > _LARGEST[self.dtype] or (self.dtype == "uint8" and low <= -1):
            raise RecipeError(f"values from {low:g} to {high:g} do not fit {self.dtype}")
        if isinstance(step, Cast) and step.dtype == "uint8" and high - low <= 2:
            raise RecipeError(
                f"uint8 would leave almost nothing of values from {low:g} to {high:g}"
            )

    def _resize(self, step: Resize) -> None:
        if step.filter not in FILTERS[step.library]:
            filters = ", ".join(FILTERS[step.library])
            raise RecipeError(f"{step.library} has no {step.filter} filter, only {filters}")
        if self.dtype not in (("uint8",) if step.library == "pillow" else ("uint8", "float32")):
            raise RecipeError(f"{step.library} cannot resize {self.dtype}; move the cast after it")
        if step.rule == "short-side" and step.size[0] != step.size[1]:
            raise RecipeError("short-side takes one number; for two, use the rule cover")
        known = self.kind().size
        self._resized = True
        if known or step.rule == "stretch":
            self._least = self._most = geometry.resized(step, known or step.size)
        elif step.rule in ("short-side", "cover"):
            self._least, self._most = step.size, (_ANY, _ANY)
        else:
            self._least, self._most = (step.size[0] if step.rule == "height" else 1, 1), step.size

    def _crop(self, step: Crop) -> None:
        # With no resize before it, the user's own images decide.
        bound = self._least if self._resized else self._most
        if bound[0] < step.size[0] or bound[1] < step.size[1]:
            raise RecipeError(
                f"{step.size[0]}x{step.size[1]} is more than the {bound[0]}x{bound[1]} that the "
                "steps before it can leave; resize larger, or pad first"
            )
        self._least = self._most = step.size

    def _pad(self, step: Pad) -> None:
        if not (step.size or step.multiple):
            raise RecipeError("give a size or a multiple")
        known_most = self._most != (_ANY, _ANY)
        if step.size and known_most and all(map(operator.gt, self._least, step.size)):
            raise RecipeError("the image is always larger than that; did you mean to crop?")
        values = self._for_each_channel(step.value)
        if self.dtype == "uint8" and not all(value in range(256) for value in values):
            raise RecipeError("before a cast, the value must be whole and from 0 to 255")
        self._ranges = [(min(*r, v), max(*r, v)) for r, v in zip(self._ranges, values, strict=True)]
        self._least, self._most = (
            geometry.padded(step, size) for size in (self._least, self._most)
        )

    def _arithmetic(self, step: Arithmetic) -> None:
        if self.dtype == "uint8":
            raise RecipeError("uint8 would wrap around; put `cast: float32` before it")
        values = self._for_each_channel(step.values)
        if (
            step.operator in ("multiply", "divide")
            and min(map(abs, values)) < _SMALLEST[self.dtype]
        ):
            raise RecipeError(f"a value is 0 in {self.dtype}")
        if max(map(abs, values)) > _LARGEST[self.dtype]:
            raise RecipeError(f"a value does not fit {self.dtype}")
        apply = OPERATORS[step.operator]
        ends = [[apply(end, v) for end in r] for r, v in zip(self._ranges, values, strict=True)]
        self._ranges = [(min(pair), max(pair)) for pair in ends]

    def _aipp(self, step: Aipp) -> None:
        kind = self.kind()
        if (kind.dtype, kind.order, kind.channels) != ("uint8", "hwc", 3) or kind.size is None:
            raise RecipeError(f"the chip takes uint8 HWC colour of one size, not {kind}")
        if any(map(operator.gt, step.crop, kind.size)):
            raise RecipeError(f"the chip cannot crop {list(step.crop)} from {list(kind.size)}")
        mean, std = self._for_each_channel(step.mean), self._for_each_channel(step.std)
        if not (min(mean) >= 0 and max(mean) <= 1 and min(std) > 0):
            raise RecipeError("give mean from 0 to 1, and std above 0")

    def _for_each_channel(self, values: Values) -> Values:
        channels = len(self._ranges)
        if len(values) not in (1, channels):
            raise RecipeError(f"give one value or {channels}, for {self._color}, not {len(values)}")
        return values * (channels // len(values))
