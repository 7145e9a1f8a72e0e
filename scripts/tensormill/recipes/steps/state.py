"""What is known of an image between two steps: of any image, and of one of a given size."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

Color = Literal["rgb", "bgr", "grey"]
Dtype = Literal["uint8", "float16", "float32", "float64"]
CodeType = Literal["int8", "uint8", "int16", "uint16"]  # that `quantize` writes
TensorType = Literal[Dtype, CodeType]
Order = Literal["chw", "hwc", "nv12"]
# Their labels tell the config how to read them.
Side = Annotated[int, "pixels"]
Size = Annotated[tuple[int, int], "height and width"]
Values = Annotated[tuple[float, ...], "one for all channels, or one for each"]

UNBOUNDED = (10**9, 10**9)  # as a size
LARGEST = {"float16": 65504.0, "float32": 3.4e38, "float64": 1.7e308}
CODES = {"int8": (-128, 127), "uint8": (0, 255), "int16": (-32768, 32767), "uint16": (0, 65535)}
_ITEM_BYTES = {
    "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "float16": 2, "float32": 4, "float64": 8,
}  # fmt: skip


class RecipeError(ValueError):
    """Why a recipe is impossible, and the remedy."""


@dataclass(frozen=True)
class TensorKind:
    dtype: TensorType
    order: Order
    color: Color
    size: Size | None  # None where it depends on the image

    @property
    def channels(self) -> int:
        return 1 if self.color == "grey" else 3

    def shape(self, size: Size) -> tuple[int, ...]:
        if self.order == "nv12":
            return size[0] * 3 // 2, size[1]
        return (self.channels, *size) if self.order == "chw" else (*size, self.channels)

    def bytes(self, size: Size) -> int:
        return math.prod(self.shape(size)) * _ITEM_BYTES[self.dtype]

    def __str__(self) -> str:
        sides = "x".join(map(str, self.size)) if self.size else "HxW"
        if self.order == "nv12":
            return f"{self.dtype} {sides} NV12"
        shape = f"{self.channels}x{sides}" if self.order == "chw" else f"{sides}x{self.channels}"
        return f"{self.dtype} {shape} {'grey' if self.color == 'grey' else self.color.upper()}"


class Bounds:
    """What holds for every image after the steps so far. Each step's `check` updates it."""

    def __init__(self, color: Color, order: Order) -> None:
        self.color = color
        self.order = order
        self.dtype: TensorType = "uint8"
        self.min_size = (1, 1)
        self.max_size = UNBOUNDED
        self.resized = False
        channels = 1 if color == "grey" else 3
        self.ranges = [(0.0, 255.0)] * channels  # of each channel's values

    def kind(self) -> TensorKind:
        size = self.min_size if self.min_size == self.max_size else None
        return TensorKind(self.dtype, self.order, self.color, size)

    def per_channel(self, values: Values) -> Values:
        channels = len(self.ranges)
        if len(values) not in (1, channels):
            raise RecipeError(f"give one value or {channels}, for {self.color}, not {len(values)}")
        return values * (channels // len(values))

    def checked_range(self) -> tuple[float, float]:
        """The lowest and the highest value, which must fit the dtype."""
        low = min(low for low, _ in self.ranges)
        high = max(high for _, high in self.ranges)
        if self.dtype in CODES:  # a cast truncates
            lowest, highest = CODES[self.dtype]
            fits = lowest - 1 < low and high < highest + 1
        else:
            fits = max(high, -low) <= LARGEST[self.dtype]
        if not fits:
            raise RecipeError(f"values from {low:g} to {high:g} do not fit {self.dtype}")
        return low, high


class Placement(NamedTuple):
    """Where the whole decoded image lies in the tensor, in the tensor's pixels."""

    top: float
    left: float
    height: float
    width: float

    def moved(self, down: int, right: int) -> "Placement":
        return Placement(self.top + down, self.left + right, self.height, self.width)

    def scaled(self, old: Size, new: Size) -> "Placement":
        top, height = (value * new[0] / old[0] for value in (self.top, self.height))
        left, width = (value * new[1] / old[1] for value in (self.left, self.width))
        return Placement(top, left, height, width)
