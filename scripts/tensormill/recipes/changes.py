"""`extends`: one-line changes to a recipe."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tensormill.recipes.check import check
from tensormill.recipes.presets import reciprocals
from tensormill.recipes.steps import (
    Aipp,
    Arithmetic,
    Cast,
    Crop,
    Decode,
    Layout,
    Pad,
    Recipe,
    RecipeError,
    Resize,
    Size,
    Step,
    Values,
    find,
)
from tensormill.recipes.steps.state import Dtype


def changed(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    if others := sorted(changes.keys() - _CHANGES.keys()):
        raise RecipeError(f"{others[0]} is for a recipe of `huggingface`, texts or audio")
    for key, change in _CHANGES.items():  # in this order, whatever the user's
        if key in changes:
            try:
                # With `scale` the user has said which scale they mean.
                if key in ("mean", "std") and "scale" not in changes and not find(recipe, Aipp):
                    _require_scale(changes[key], unit=_normalising(recipe)[1])
                recipe = change(recipe, changes[key])
            except RecipeError as error:
                raise RecipeError(f"{key}: {error}") from None
    return recipe


def _setting(field: str, *kinds: type[Any]) -> Callable[[Recipe, Any], Recipe]:
    def change(recipe: Recipe, value: Any) -> Recipe:
        if not any(isinstance(step, kinds) for step in recipe):
            raise RecipeError(f"the recipe has no {kinds[0].__name__.lower()} step to change")
        return tuple(replace(s, **{field: value}) if isinstance(s, kinds) else s for s in recipe)

    return change


def _size(recipe: Recipe, size: Size) -> Recipe:
    """Every size keeps its proportion to the tensor's: 256 and 224 become 512 and 448."""
    old = check(recipe).size
    if old is None:
        raise RecipeError("the recipe has no one size; change `resize` instead")

    def scaled(sides: Size) -> Size:
        return max(sides[0] * size[0] // old[0], 1), max(sides[1] * size[1] // old[1], 1)

    recipe = tuple(step.scaled(scaled) for step in recipe)
    if check(recipe).size != size:
        raise RecipeError("the recipe's padding does not allow that size")
    return recipe


def _resize(recipe: Recipe, box: Size) -> Recipe:
    recipe = _setting("size", Resize)(recipe, box)
    return tuple(step.with_size(box) if isinstance(step, Resize) else step for step in recipe)


def _normalising(recipe: Recipe) -> tuple[int, bool]:
    """Where the mean is or would be subtracted, and whether values run from 0 to 1 there."""
    casts = [index for index, step in enumerate(recipe) if isinstance(step, Cast)]
    if not casts:
        raise RecipeError("the recipe gives raw pixels; add `dtype: float32` too")
    to_unit = (Arithmetic("divide", (255,)), Arithmetic("multiply", (1 / 255,)))
    unit = recipe[casts[0] + 1] in to_unit
    index = casts[0] + 1 + unit
    run = 1 if _operator(recipe[index]) == "subtract" else 0
    run += _operator(recipe[index + run]) in ("divide", "multiply")
    if find(recipe[index + run :], Arithmetic):
        raise RecipeError("the recipe's arithmetic is not one mean and one std; write `steps`")
    return index, unit


def _operator(step: Step) -> str | None:
    return step.operator if isinstance(step, Arithmetic) else None


def _require_scale(values: Values, unit: bool) -> None:
    if unit and max(values) > 2:
        raise RecipeError("this recipe's values run from 0 to 1 here; divide yours by 255")
    if not unit and 0 < max(values) < 1:
        raise RecipeError("this recipe's values run from 0 to 255 here; multiply yours by 255")


def _mean(recipe: Recipe, mean: Values) -> Recipe:
    if find(recipe, Aipp):
        return _setting("mean", Aipp)(recipe, mean)
    index, _ = _normalising(recipe)
    end = index + (_operator(recipe[index]) == "subtract")
    return (*recipe[:index], Arithmetic("subtract", mean), *recipe[end:])


def _std(recipe: Recipe, std: Values) -> Recipe:
    if not 1e-30 < min(std) <= max(std) < 1e30:
        raise RecipeError("must be above 0, and of a size that float32 holds")
    if find(recipe, Aipp):
        return _setting("std", Aipp)(recipe, std)
    index, _ = _normalising(recipe)
    index += _operator(recipe[index]) == "subtract"
    old = _operator(recipe[index])
    step = Arithmetic("divide", std)
    if old == "multiply":
        step = Arithmetic("multiply", reciprocals(std))
    return (*recipe[:index], step, *recipe[index + (old is not None) :])


def _scale(recipe: Recipe, top: int) -> Recipe:
    """Pixel values from 0 to 1 or from 0 to 255, with no mean or std."""
    kept = tuple(step for step in recipe if not isinstance(step, Arithmetic))
    index, _ = _normalising(kept)
    return (*kept[:index], *[Arithmetic("divide", (255,))] * (top == 1), *kept[index:])


def _dtype(recipe: Recipe, dtype: Dtype) -> Recipe:
    """A last cast, so that the arithmetic keeps its precision."""
    if [Cast("uint8"), *find(recipe, Cast)][-1].dtype == dtype:
        return recipe
    if dtype.startswith("int"):
        raise RecipeError(f"{dtype} is for texts")
    index = recipe.index(find(recipe, Layout)[0])
    return (*recipe[:index], Cast(dtype), *recipe[index:])


_CHANGES: dict[str, Callable[[Recipe, Any], Recipe]] = {
    "size": _size,
    "resize": _resize,
    "rule": _setting("rule", Resize),
    "filter": _setting("filter", Resize),
    "library": _setting("library", Decode, Resize),
    "color": _setting("color", Decode),
    "exif": _setting("exif", Decode),
    "resize_rounding": _setting("rounding", Resize),
    "crop_rounding": _setting("rounding", Crop),
    "crop_offset": _setting("offset", Crop),
    "pad_value": _setting("value", Pad),
    "pad_anchor": _setting("anchor", Pad),
    "aipp_crop": _setting("crop", Aipp),
    "dtype": _dtype,
    "scale": _scale,
    "mean": _mean,
    "std": _std,
    "layout": _setting("order", Layout),
}
