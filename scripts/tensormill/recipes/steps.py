"""A recipe's steps, as plain data. Their JSON form is the one that users write in config.yaml."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeVar

Library = Literal["pillow", "opencv"]
Color = Literal["rgb", "bgr", "grey"]
Filter = Literal["nearest", "bilinear", "bicubic", "lanczos", "area", "box", "hamming"]
Rule = Literal["stretch", "short-side", "fit", "cover", "height"]
Rounding = Literal["floor", "half-even", "half-up", "ceil"]
Anchor = Literal["center", "top-left"]
Dtype = Literal["uint8", "float16", "float32", "float64"]
Order = Literal["chw", "hwc"]
Operator = Literal["add", "subtract", "multiply", "divide"]
Size = tuple[int, int]  # height, width
Values = tuple[float, ...]  # one for all channels, or one for each

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Decode:
    library: Library = "pillow"
    color: Color = "rgb"
    exif: bool = False


@dataclass(frozen=True)
class Resize:
    rule: Rule
    size: Size
    filter: Filter = "bilinear"
    library: Library = "pillow"
    rounding: Rounding = "floor"
    # timm divides by the inverse of the scale, which now and then rounds to another size.
    divide: bool = False


@dataclass(frozen=True)
class Crop:
    size: Size
    rounding: Rounding = "half-even"
    offset: tuple[int, int] = (0, 0)  # down, right


@dataclass(frozen=True)
class Pad:
    size: Size | None = None
    multiple: int | None = None
    anchor: Anchor = "center"
    value: Values = (0,)


@dataclass(frozen=True)
class Cast:
    dtype: Dtype


@dataclass(frozen=True)
class Arithmetic:
    """Done in the type of the last cast, with `values` rounded to that type."""

    operator: Operator
    values: Values


@dataclass(frozen=True)
class Layout:
    order: Order


@dataclass(frozen=True)
class Aipp:
    """What an Ascend chip does to the uint8 tensor. It changes no byte, and becomes aipp.cfg."""

    crop: Size
    mean: Values = IMAGENET_MEAN
    std: Values = IMAGENET_STD


Step = Decode | Resize | Crop | Pad | Cast | Arithmetic | Layout | Aipp
Recipe = tuple[Step, ...]
S = TypeVar("S", bound=Step)

_WITH_KEYS: dict[str, type[Step]] = {
    kind.__name__.lower(): kind for kind in (Decode, Resize, Crop, Pad, Aipp)
}


class RecipeError(ValueError):
    """Why a recipe is impossible, and the remedy."""


def find(recipe: Recipe, kind: type[S]) -> list[S]:
    return [step for step in recipe if isinstance(step, kind)]


def uses_opencv(recipe: Recipe) -> bool:
    return any(isinstance(step, Decode | Resize) and step.library == "opencv" for step in recipe)


def to_json(recipe: Recipe) -> list[dict[str, Any]]:
    return [_step_json(step) for step in recipe]


def from_json(steps: Iterable[Mapping[str, Any]]) -> Recipe:
    return tuple(_step(name, value) for step in steps for name, value in step.items())


def as_tuples(keys: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in keys.items()}


def _step_json(step: Step) -> dict[str, Any]:
    match step:
        case Cast(dtype):
            return {"cast": dtype}
        case Layout(order):
            return {"layout": order}
        case Arithmetic(operator, values):
            return {operator: values}
    keys = {key: value for key, value in asdict(step).items() if value is not None}
    return {type(step).__name__.lower(): keys}


def _step(name: Any, value: Any) -> Step:
    if name in _WITH_KEYS:
        return _WITH_KEYS[name](**as_tuples(value))
    if name in ("cast", "layout"):
        return Cast(value) if name == "cast" else Layout(value)
    return Arithmetic(name, tuple(value))
