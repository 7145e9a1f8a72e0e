"""Recipes and changes to them, spelled as users write them in config.yaml."""

from collections.abc import Mapping
from typing import Any

from tensormill.recipes.steps import Recipe, to_json

_UNREMARKABLE = (("divide", False), ("offset", (0, 0)))
_ONE_MEANS_ALL = frozenset({"size", "resize", "crop"})


def step_lines(recipe: Recipe) -> list[str]:
    return [flow_yaml(step)[1:-1] for step in to_json(recipe)]


def flow_yaml(value: Any, key: str = "") -> str:
    if isinstance(value, Mapping):
        said = {k: v for k, v in value.items() if v is not None and (k, v) not in _UNREMARKABLE}
        return "{" + ", ".join(f"{k}: {flow_yaml(v, k)}" for k, v in said.items()) + "}"
    if isinstance(value, list | tuple):
        if len(value) == 1 or (key in _ONE_MEANS_ALL and len(set(value)) == 1):
            return flow_yaml(value[0])
        return "[" + ", ".join(map(flow_yaml, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
