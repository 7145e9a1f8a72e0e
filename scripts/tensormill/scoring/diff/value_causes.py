"""Naming how their values differ from ours, and the `scale`, `mean` and `std` that give them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.recipes.steps import flow_yaml
from tensormill.recipes.values import ValueMap

_SAME_LEVELS = 0.004  # ImageNet's mean as 123.675 and as 123.68 are told apart
_SAME_LEVELS_IN_FLOAT16 = 0.12


def same_within(dtype: str) -> float:
    return _SAME_LEVELS_IN_FLOAT16 if dtype == "float16" else _SAME_LEVELS


def spellings(theirs: ValueMap, levels: float) -> Iterator[dict[str, Any]]:
    """Changes that give their values, those with the fewest digits first."""
    for digits in range(9):
        for top in (1, 255):
            std = top / (255 * theirs.gain)
            places = digits if top == 1 else digits - 2
            mean, std = np.round(-theirs.bias * std, places) + 0.0, np.round(std, max(places, 0))
            if std.min() > 0 and theirs.is_near(ValueMap(top / (255 * std), -mean / std), levels):
                changes = {"mean": _values(mean), "std": _values(std)}
                plain = {"mean": (0,), "std": (1,)}
                yield {"scale": top} | {k: v for k, v in changes.items() if v != plain[k]}


def value_cause(ours: ValueMap, theirs: ValueMap, changes: dict[str, Any], levels: float) -> str:
    for factor, who in (
        (255, "they do not divide by 255"),
        (1 / 255, "they divide by 255 once more"),
    ):
        if theirs.is_near(ValueMap(ours.gain * factor, ours.bias), levels):
            return f"0-255 against 0-1: {who}"
    said = ", ".join(
        f"{key} {flow_yaml(changes[key])}" for key in ("mean", "std") if key in changes
    )
    on_scale = f"values of 0-{changes['scale']}"
    if said:
        return f"another mean and std: theirs are estimated as {said}, on {on_scale}"
    return f"another mean and std: they use none, and keep {on_scale}"


def _values(values: NDArray[Any]) -> tuple[float, ...]:
    listed = tuple(map(float, values))
    return listed[:1] if len(set(listed)) == 1 else listed
