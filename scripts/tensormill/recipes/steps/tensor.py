"""The steps that make a tensor of the pixels: `cast`, arithmetic, `layout` and `aipp`."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from tensormill.recipes.steps.base import KeyedStep, Operation, ScalarStep, Scale, ValueStep
from tensormill.recipes.steps.state import LARGEST, Bounds, Dtype, Order, RecipeError, Size, Values

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
# In 256ths, for NV12 that is full-range BT.601.
YUV_TO_RGB = ((256, 0, 359), (256, -88, -183), (256, 454, 0))
YUV_BIAS = (0, 128, 128)
_OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_SMALLEST = {"float16": 6e-8, "float32": 1.5e-45, "float64": 5e-324}


@dataclass(frozen=True)
class Cast(ScalarStep, ValueStep):
    dtype: Dtype

    def check(self, bounds: Bounds) -> None:
        bounds.dtype = self.dtype
        low, high = bounds.checked_range()
        if self.dtype == "uint8" and high - low <= 2:
            raise RecipeError(
                f"uint8 would leave almost nothing of values from {low:g} to {high:g}"
            )

    def compute(self, planes: Any) -> Any:
        return planes.astype(self.dtype, order="C", copy=False)

    def map_values(self, planes: Any) -> Any:
        return planes

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> Operation:
        def cast(tensor: Any) -> Any:
            import torch

            return tensor.to(getattr(torch, self.dtype))

        return cast


@dataclass(frozen=True)
class Arithmetic(ValueStep):
    """Done in the type of the last cast, with `values` rounded to that type."""

    operator: Literal["add", "subtract", "multiply", "divide"]
    values: Values

    @classmethod
    def syntax(cls) -> dict[str, Any]:
        return dict.fromkeys(_OPERATORS, Values)

    @classmethod
    def from_json(cls, name: Any, value: Any) -> Self:
        return cls(name, tuple(value))

    def to_json(self) -> dict[str, Any]:
        return {self.operator: self.values}

    def check(self, bounds: Bounds) -> None:
        dtype = bounds.dtype
        if dtype == "uint8":
            raise RecipeError("uint8 would wrap around; put `cast: float32` before it")
        values = bounds.per_channel(self.values)
        if self.operator in ("multiply", "divide") and min(map(abs, values)) < _SMALLEST[dtype]:
            raise RecipeError(f"a value is 0 in {dtype}")
        if max(map(abs, values)) > LARGEST[dtype]:
            raise RecipeError(f"a value does not fit {dtype}")
        apply = _OPERATORS[self.operator]
        ends = [
            (apply(low, value), apply(high, value))
            for (low, high), value in zip(bounds.ranges, values, strict=True)
        ]
        bounds.ranges = [(min(pair), max(pair)) for pair in ends]

    def compute(self, planes: Any) -> Any:
        import numpy as np

        values = np.array(self.values, planes.dtype).reshape(-1, 1, 1)
        return _OPERATORS[self.operator](planes, values)

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> Operation:
        apply = _OPERATORS[self.operator]
        return lambda tensor: apply(tensor, tensor.new_tensor(self.values).view(-1, 1, 1))


@dataclass(frozen=True)
class Layout(ScalarStep, ValueStep):
    order: Order

    def check(self, bounds: Bounds) -> None:
        bounds.order = self.order
        kind = bounds.kind()
        is_even = kind.size and not (kind.size[0] % 2 or kind.size[1] % 2)
        if self.order == "nv12" and not (is_even and kind.dtype == "uint8" and kind.channels == 3):
            raise RecipeError("nv12 needs colour pixels of one even size, with no cast")

    def compute(self, planes: Any) -> Any:
        return planes  # the pipeline writes its result in this order

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> Operation | None:
        if self.order == "nv12":
            return None
        return lambda tensor: tensor.permute(1, 2, 0) if self.order == "hwc" else tensor


@dataclass(frozen=True)
class Aipp(KeyedStep, ValueStep):
    """What an Ascend chip does to the uint8 tensor. It changes no byte, and becomes aipp.cfg."""

    crop: Size
    mean: Values = IMAGENET_MEAN
    std: Values = IMAGENET_STD

    def check(self, bounds: Bounds) -> None:
        kind = bounds.kind()
        if (kind.dtype, kind.channels) != ("uint8", 3) or kind.order == "chw" or not kind.size:
            raise RecipeError(f"the chip takes uint8 HWC colour of one size, not {kind}")
        if any(map(operator.gt, self.crop, kind.size)):
            raise RecipeError(f"the chip cannot crop {list(self.crop)} from {list(kind.size)}")
        margins = map(operator.sub, kind.size, self.crop)
        if kind.order == "nv12" and any(margin % 4 for margin in margins):
            raise RecipeError("a crop of NV12 starts at an even pixel, so cut off a multiple of 4")
        mean, std = bounds.per_channel(self.mean), bounds.per_channel(self.std)
        if not (min(mean) >= 0 and max(mean) <= 1 and min(std) > 0):
            raise RecipeError("give mean from 0 to 1, and std above 0")

    def compute(self, planes: Any) -> Any:
        return planes

    def scaled(self, scale: Scale) -> Self:
        return replace(self, crop=scale(self.crop))

    def torchvision(self) -> Operation:
        return lambda tensor: tensor
