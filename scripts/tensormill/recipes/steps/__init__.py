"""The list of steps, and a recipe's JSON and YAML forms, which are what users write."""

from collections.abc import Iterable, Mapping
from inspect import isabstract
from typing import Any, TypeVar

from tensormill.recipes.steps.base import Step
from tensormill.recipes.steps.central_crop import CentralCrop
from tensormill.recipes.steps.crop import Crop
from tensormill.recipes.steps.decode import Decode
from tensormill.recipes.steps.mirror import Mirror
from tensormill.recipes.steps.pad import Pad
from tensormill.recipes.steps.quantize import Quantize
from tensormill.recipes.steps.resize import Resize
from tensormill.recipes.steps.state import RecipeError, Size, Values
from tensormill.recipes.steps.tensor import Aipp, Arithmetic, Cast, Layout
from tensormill.recipes.steps.windows import Windows

__all__ = [
    "Aipp",
    "Arithmetic",
    "Cast",
    "CentralCrop",
    "Crop",
    "Decode",
    "Layout",
    "Mirror",
    "Pad",
    "Quantize",
    "RecipeError",
    "Resize",
    "Size",
    "Step",
    "Values",
    "Windows",
]

Recipe = tuple[Step, ...]
S = TypeVar("S", bound=Step)
_UNREMARKABLE = (("divide", False), ("offset", (0, 0)))
_ONE_MEANS_ALL = frozenset({"size", "resize", "crop", "stride"})


def by_name(*kinds: type[Step]) -> dict[str, type[Step]]:
    for kind in filter(isabstract, kinds):
        missing = ", ".join(sorted(kind.__abstractmethods__))
        raise TypeError(f"the step {kind.__name__} lacks {missing}")
    return {name: kind for kind in kinds for name in kind.syntax()}


STEPS = by_name(
    Decode, Resize, Crop, CentralCrop, Pad, Windows, Mirror,
    Cast, Arithmetic, Quantize, Layout, Aipp,
)  # fmt: skip


def find(recipe: Recipe, kind: type[S]) -> list[S]:
    return [step for step in recipe if isinstance(step, kind)]


def without(recipe: Recipe, kind: type[Step]) -> Recipe:
    return tuple(step for step in recipe if not isinstance(step, kind))


def uses(recipe: Recipe, library: str) -> bool:
    return any(vars(step).get("library") == library for step in recipe)


def to_json(recipe: Recipe) -> list[dict[str, Any]]:
    return [step.to_json() for step in recipe]


def from_json(steps: Iterable[Mapping[str, Any]]) -> Recipe:
    return tuple(STEPS[name].from_json(name, step[name]) for step in steps for name in step)


def step_lines(recipe: Recipe) -> list[str]:
    return [flow_yaml(step).removeprefix("{").removesuffix("}") for step in to_json(recipe)]


def flow_yaml(value: Any, key: str = "") -> str:
    """`value` on one line, as a user would type it under `key`."""
    if isinstance(value, Mapping):
        entries = [
            f"{name}: {flow_yaml(entry, name)}"
            for name, entry in value.items()
            if entry is not None and (name, entry) not in _UNREMARKABLE
        ]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list | tuple):
        if len(value) == 1 or (key in _ONE_MEANS_ALL and len(set(value)) == 1):
            return flow_yaml(value[0])
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
