"""From a recipe as the config gives it to its steps.

A `spec` is JSON: `steps` or `timm` to start from, and the `changes` of each `extends` in turn.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from tensormill.recipes.changes import changed
from tensormill.recipes.check import check
from tensormill.recipes.steps import Recipe, RecipeError, as_tuples, from_json
from tensormill.recipes.timm_steps import TIMM_DEFAULTS, timm_recipe

# These are settings of timm's own transform, which then works out the sizes and the border itself.
_TIMM_NAMES = {"filter": "interpolation", "crop_pct": "crop_pct", "crop_mode": "crop_mode"}


def resolve(spec: Mapping[str, Any], timm_settings: Mapping[str, Any] = TIMM_DEFAULTS) -> Recipe:
    """With no `timm_settings`, a timm recipe is a likeness, good for finding mistakes early."""
    all_changes = [as_tuples(changes) for changes in spec["changes"]]
    if "timm" in spec:
        settings, all_changes = with_timm_changes(timm_settings, all_changes)
        if min(settings["input_size"][1:]) < settings["crop_pct"]:
            raise RecipeError("crop_pct leaves no pixel at that size")
        recipe = timm_recipe(settings)
    elif any(changes.keys() & {"crop_pct", "crop_mode"} for changes in all_changes):
        raise RecipeError("crop_pct and crop_mode are for timm recipes; use `resize` or `rule`")
    else:
        recipe = from_json(spec["steps"])
        check(recipe)
    for changes in all_changes:
        recipe = changed(recipe, changes)
    check(recipe)
    return recipe


def with_timm_changes(
    timm_settings: Mapping[str, Any], all_changes: Iterable[Mapping[str, Any]]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """timm's settings after the changes that are its own, and the changes that are left."""
    settings, left = dict(timm_settings), [dict(changes) for changes in all_changes]
    for changes in left:
        settings |= {new: changes.pop(key) for key, new in _TIMM_NAMES.items() if key in changes}
        if "size" in changes:
            settings["input_size"] = (settings["input_size"][0], *changes.pop("size"))
        if "mean" in changes and 0 <= min(changes["mean"]) <= max(changes["mean"]) <= 1:
            settings["mean"] = changes["mean"]  # it is the border's colour too
    return settings, left
