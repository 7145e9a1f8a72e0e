"""Following a recipe with no image: what it gives, or why it cannot work."""

from typing import Any

from tensormill.recipes.steps import (
    Aipp,
    Decode,
    Layout,
    Mirror,
    Quantize,
    Recipe,
    RecipeError,
    Windows,
    find,
    from_json,
    uses,
)
from tensormill.recipes.steps.base import ValueStep
from tensormill.recipes.steps.state import Bounds, TensorKind

__all__ = ["PIXEL_VALUES", "TensorKind", "check", "recipe_and_kind"]
PIXEL_VALUES = "pixel_values"  # the picture, among an image processor's tensors


def recipe_and_kind(steps: Any) -> tuple[Recipe, TensorKind]:
    """From a manifest's `steps`. An image processor has none, but its picture was measured."""
    if isinstance(steps, list):
        recipe = from_json(steps)
        return recipe, check(recipe)
    picture = steps["huggingface"]["picture"]
    size = tuple(picture["size"]) if picture["size"] else None
    return (), TensorKind(picture["dtype"], "chw", picture["color"], size)


def check(recipe: Recipe) -> TensorKind:
    """Raise a RecipeError if no image, or not every image, could go through."""
    _check_order(recipe)
    bounds = Bounds(find(recipe, Decode)[0].color, find(recipe, Layout)[0].order)
    for step in recipe:
        try:
            step.check(bounds)
            bounds.checked_range()
        except RecipeError as error:
            [name] = step.to_json()
            raise RecipeError(f"{name}: {error}") from None
    if find(recipe[:-1], Aipp):
        raise RecipeError("aipp comes once, after the layout")
    return bounds.kind()


def _check_order(recipe: Recipe) -> None:
    kinds = [type(step) for step in recipe if not isinstance(step, Aipp)]
    if not isinstance(recipe[0], Decode) or kinds.count(Decode) > 1:
        raise RecipeError("decode comes once, as the first step")
    if kinds[-1] is not Layout or kinds.count(Layout) > 1:
        raise RecipeError("end the steps with one `layout: chw` or `layout: hwc`")
    order = find(recipe, Layout)[0].order
    if Windows in kinds:
        after_windows = kinds[kinds.index(Windows) + 1 :]
        if not all(issubclass(kind, ValueStep) for kind in after_windows):
            raise RecipeError("windows comes once, after every resize, crop and pad")
        if order == "nv12":
            raise RecipeError("nv12 cannot be cut into windows")
    if Mirror in kinds:
        after_mirror = kinds[kinds.index(Mirror) + 1 :]
        if Windows in kinds or not all(issubclass(kind, ValueStep) for kind in after_mirror):
            raise RecipeError("mirror comes once, after any resize, crop and pad, with no windows")
    if Quantize in kinds:
        if kinds.index(Quantize) != len(kinds) - 2:
            raise RecipeError("quantize comes once, right before the layout")
        if order == "nv12" or find(recipe, Aipp):
            raise RecipeError("nv12 and aipp are for plain pixels, so leave out quantize")
    if uses(recipe, "opencv") and uses(recipe, "tensorflow"):
        raise RecipeError("opencv and tensorflow run in different envs; use one of them")
