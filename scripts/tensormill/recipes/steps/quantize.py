"""`quantize`. Model runners convert their inputs with it too."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from tensormill.recipes.steps.base import KeyedStep, Operation, Scale, ValueStep
from tensormill.recipes.steps.state import CODES, Bounds, CodeType, RecipeError

CodeRounding = Literal["half-even", "half-away", "truncate"]
# A calibrated range may cut off the rare values at its ends, but not this share of the whole.
_MAX_SHARE_OUTSIDE = 0.4
_MIN_CODES = 16


@dataclass(frozen=True)
class Quantize(KeyedStep, ValueStep):
    dtype: CodeType
    scale: float = field(metadata={"help": "A value is (code - zero_point) * scale."})
    zero_point: int = 0
    rounding: CodeRounding = field(
        default="half-even",
        metadata={"help": "half-even as in ONNX, half-away as in TFLite, truncate as in a cast."},
    )

    @property
    def range(self) -> tuple[float, float]:
        """The values of its lowest and its highest code."""
        lowest, highest = CODES[self.dtype]
        return self.dequantized(lowest), self.dequantized(highest)

    def dequantized(self, codes: Any) -> Any:
        """The codes must be of a type that cannot wrap around."""
        return (codes - self.zero_point) * self.scale

    def cuts_off(self, low: float, high: float) -> bool:
        """Whether values from `low` to `high` lie far outside its range."""
        bottom, top = self.range
        outside = max(bottom - low, 0) + max(high - top, 0)
        return outside > max(_MAX_SHARE_OUTSIDE * (high - low), self.scale)

    def flattens(self, low: float, high: float) -> bool:
        """Whether they would be left with only a few codes."""
        return high - low < _MIN_CODES * self.scale

    def check(self, bounds: Bounds) -> None:
        lowest, highest = CODES[self.dtype]
        if not 1e-30 < self.scale < 1e30:
            raise RecipeError("`scale` must be above 0, and of a size that float32 holds")
        if not lowest <= self.zero_point <= highest:
            raise RecipeError(
                f"a `zero_point` of {self.dtype} is from {lowest} to {highest}. "
                "If yours is QNN's offset, change its sign"
            )
        low, high = bounds.checked_range()
        if self.cuts_off(low, high) or self.flattens(low, high):
            bottom, top = self.range
            raise RecipeError(
                f"its codes stand for {bottom:.3g} to {top:.3g}, but the values run from "
                f"{low:.3g} to {high:.3g}. Before it, scale and normalise as for the float model"
            )
        bounds.dtype = self.dtype
        bounds.ranges = [(lowest, highest)] * len(bounds.ranges)

    def compute(self, planes: Any) -> Any:
        """In float32, as the runtimes do it."""
        import numpy as np

        with np.errstate(over="ignore", invalid="ignore"):
            steps = planes.astype(np.float32, copy=False) / np.float32(self.scale)
            if self.rounding == "half-even":
                np.rint(steps, out=steps)
            elif self.rounding == "half-away":
                whole = np.trunc(steps)
                steps = np.where(np.abs(steps - whole) >= 0.5, whole + np.sign(steps), whole)
        steps += np.float32(self.zero_point)
        return steps.clip(*CODES[self.dtype], out=steps).astype(self.dtype, order="C")

    def map_values(self, planes: Any) -> Any:
        return planes / self.scale + self.zero_point

    def scaled(self, scale: Scale) -> Self:
        return self

    def torchvision(self) -> Operation | None:
        """It has no such transform, so this is ONNX's formula in PyTorch."""
        if self.rounding != "half-even":
            return None

        def quantize(tensor: Any) -> Any:
            import torch

            values = tensor.float()
            codes = (values / values.new_full((1,), self.scale)).round() + self.zero_point
            return codes.clamp(*CODES[self.dtype]).to(getattr(torch, self.dtype))

        return quantize
