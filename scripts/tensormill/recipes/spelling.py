"""Writing steps as one line that works anywhere: with `--recipe`, or in any config."""

from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

from tensormill.recipes.changes import changed
from tensormill.recipes.check import check
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import (
    Crop,
    Decode,
    Pad,
    Recipe,
    RecipeError,
    Resize,
    flow_yaml,
    to_json,
)
from tensormill.recipes.steps.tensor import Arithmetic

_VALUES = ("scale", "mean", "std")
# The key of `extends` that sets each field of a step.
_KEYS: dict[type[Any], dict[str, str]] = {
    Decode: {"library": "library", "color": "color", "exif": "exif"},
    Resize: {"size": "resize", "rule": "rule", "filter": "filter", "rounding": "resize_rounding"},
    Crop: {"rounding": "crop_rounding", "offset": "crop_offset"},
    Pad: {"value": "pad_value", "anchor": "pad_anchor"},
}


def one_line(recipe: Recipe, start: str = "", stressed: Collection[str] = ()) -> str:
    """As changes to the preset `start` if possible, else to the nearest preset, else as steps.

    The `stressed` keys are written even where the preset has them so already.
    """
    settings, found = _settings(recipe), []
    # `scale` rewrites the arithmetic, so it can be left out only together with the mean and std.
    unscaled = {key: settings[key] for key in settings if key in stressed or key not in _VALUES}
    for (name, preset), changes in product(PRESETS.items(), (settings, unscaled)):
        if not _gives(preset.recipe, changes, recipe):
            continue
        for key in [key for key in reversed(changes) if key not in stressed]:
            fewer = {other: value for other, value in changes.items() if other != key}
            changes = fewer if _gives(preset.recipe, fewer, recipe) else changes
        found.append((name != start, len(changes), {"extends": name, **changes}))
    return flow_yaml(
        min(found, key=lambda one: one[:2])[2] if found else {"steps": to_json(recipe)}
    )


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The changes that would give these steps from a preset of the same build."""
    kind = check(recipe)
    settings: dict[str, Any] = {"size": kind.size} if kind.size else {}
    for step in recipe:
        settings |= {key: getattr(step, name) for name, key in _KEYS.get(type(step), {}).items()}
    settings |= {"dtype": kind.dtype} | ({"scale": 255} if kind.dtype != "uint8" else {})
    for step in (one for one in recipe if isinstance(one, Arithmetic)):
        if step == Arithmetic("divide", (255,)) and "mean" not in settings:
            settings["scale"] = 1
        else:
            settings["mean" if step.operator == "subtract" else "std"] = step.values
    return settings | {"layout": kind.order}


def _gives(start: Recipe, changes: Mapping[str, Any], recipe: Recipe) -> bool:
    try:
        return changed(start, changes) == recipe
    except RecipeError:
        return False
