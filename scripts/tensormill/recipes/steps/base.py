"""What every step must define. A step is a frozen dataclass, listed in `STEPS`.

The config and the plan import steps, so NumPy, Pillow and frameworks are imported inside methods.
"""

import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from tensormill.recipes.steps.state import Bounds, Placement, Size

Library = Literal["pillow", "opencv", "tensorflow"]
Rounding = Literal["floor", "half-even", "half-up", "ceil"]
# On `image_io.pixels.Pixels`, or for torchvision on a Pillow image or a tensor.
Operation = Callable[[Any], Any]
Scale = Callable[[Size], Size]
Geometry = tuple[Size, Placement]

ROUND: dict[Rounding, Callable[[float], int]] = {
    "floor": math.floor,
    "half-even": round,
    "half-up": lambda value: math.floor(value + 0.5),
    "ceil": math.ceil,
}


class Step(ABC):
    @classmethod
    @abstractmethod
    def syntax(cls) -> dict[str, Any]:
        """Each name that the step has in config.yaml, and the type of the value under it."""

    @classmethod
    @abstractmethod
    def from_json(cls, name: Any, value: Any) -> Self: ...

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """`{name: value}`, as in config.yaml and in manifests."""

    @abstractmethod
    def check(self, bounds: Bounds) -> None:
        """Update `bounds`, or raise a RecipeError if the step cannot work within them."""

    @abstractmethod
    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        """The size and the placement after the step."""

    @abstractmethod
    def operation(self, size: Size) -> Operation | None:
        """What it does to the pixels of an image of that size. None leaves them as they are."""

    @abstractmethod
    def map_values(self, planes: Any) -> Any:
        """What it does to float64 values, channels first, with no rounding."""

    @abstractmethod
    def scaled(self, scale: Scale) -> Self:
        """The step for a recipe whose `size` is changed."""

    @abstractmethod
    def torchvision(self) -> Operation | None:
        """The same done by torchvision, for parity. None if it has no such transform."""


class SpatialStep(Step):
    """It decides where pixels lie, and keeps the scale of their values."""

    def map_values(self, planes: Any) -> Any:
        return planes


class ValueStep(Step):
    """Each value changes alone, whatever its position. Such steps are fused into a lookup table."""

    @abstractmethod
    def compute(self, planes: Any) -> Any:
        """On an array of channels x height x width."""

    def geometry(self, size: Size, placement: Placement, max_pixels: int) -> Geometry:
        return size, placement

    def operation(self, size: Size) -> Operation:
        return lambda array: self.compute(array.transpose(2, 0, 1)).transpose(1, 2, 0)

    def map_values(self, planes: Any) -> Any:
        return self.compute(planes)


class KeyedStep(Step):
    """It is written as its class's name over its fields: `crop: {size: 224}`.

    A field's metadata may hold `help`, for the config's schema, and `from_decoder`, a function from
    the decoding library to the field's default in a config.
    """

    @classmethod
    def syntax(cls) -> dict[str, Any]:
        return {cls.__name__.lower(): cls}

    @classmethod
    def from_json(cls, name: Any, value: Any) -> Self:
        return cls(**as_tuples(value))

    def to_json(self) -> dict[str, Any]:
        keys = {key: value for key, value in vars(self).items() if value is not None}
        return dict.fromkeys(self.syntax(), keys)


class ScalarStep(Step):
    """It is written as its class's name over its one field: `cast: float32`."""

    @classmethod
    def syntax(cls) -> dict[str, Any]:
        [kind] = cls.__annotations__.values()
        return {cls.__name__.lower(): kind}

    @classmethod
    def from_json(cls, name: Any, value: Any) -> Self:
        return cls(**as_tuples(dict.fromkeys(cls.__annotations__, value)))

    def to_json(self) -> dict[str, Any]:
        return dict(zip(self.syntax(), vars(self).values(), strict=True))


def as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def as_tuples(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()}
