"""Which real library has a recipe's transform. No torch here: the plan asks too."""

from collections.abc import Mapping
from typing import Any, Literal

from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import Cast, Crop, Decode, Pad, Recipe, Resize, Step

TIMM_CHANGES = frozenset({"size", "filter", "crop_pct", "crop_mode", "mean", "std"})


def counterpart(spec: Mapping[str, Any], recipe: Recipe) -> Literal["timm", "torchvision"] | None:
    if "timm" in spec and all(changes.keys() <= TIMM_CHANGES for changes in spec["changes"]):
        return "timm"
    if recipe == PRESETS["tresnet"].recipe:
        return "timm"
    casts = [place for place, step in enumerate(recipe) if isinstance(step, Cast)]
    after_cast = recipe[casts[0] :] if casts else ()
    if any(isinstance(step, Resize | Crop | Pad) for step in after_cast):
        return None
    return "torchvision" if all(map(_torchvision_has, recipe)) else None


def _torchvision_has(step: Step) -> bool:
    match step:
        case Decode():
            return step.library == "pillow"
        case Resize():
            as_its_own = step.rule == "stretch" or (step.rule, step.rounding) == (
                "short-side",
                "floor",
            )
            return step.library == "pillow" and as_its_own
        case Crop():
            return step.rounding in ("half-even", "floor") and step.offset == (0, 0)
    return not isinstance(step, Pad)
