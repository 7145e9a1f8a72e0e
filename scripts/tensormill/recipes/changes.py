"""`extends`: one-line changes to a recipe, and writing any recipe as such a line."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from tensormill.recipes.check import check
from tensormill.recipes.presets import PRESETS, reciprocals
from tensormill.recipes.steps import (
    Aipp,
    Arithmetic,
    Cast,
    Crop,
    Decode,
    Layout,
    Mirror,
    Pad,
    Quantize,
    Recipe,
    RecipeError,
    Resize,
    Size,
    Step,
    Values,
    find,
    flow_yaml,
    to_json,
    without,
)
from tensormill.recipes.steps.base import SpatialStep
from tensormill.recipes.steps.state import CODES, Dtype

_DIVIDE_BY_255 = Arithmetic("divide", (255,))
_TO_UNIT = (_DIVIDE_BY_255, Arithmetic("multiply", (1 / 255,)))


def changed(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    others = sorted(changes.keys() - _CHANGES.keys())
    if others:
        raise RecipeError(f"{others[0]} is for a recipe of `huggingface`, texts or audio")
    if "quantize" in changes and changes.get("dtype") in CODES:
        raise RecipeError("quantize has its own dtype; remove the other")
    for key, change in _CHANGES.items():  # in this order, whatever the user's
        if key in changes:
            try:
                # With `scale` the user has said which scale they mean.
                if key in ("mean", "std") and "scale" not in changes and not find(recipe, Aipp):
                    _require_scale(changes[key], is_unit=_normalising(recipe).is_unit)
                recipe = change(recipe, changes[key])
            except RecipeError as error:
                raise RecipeError(f"{key}: {error}") from None
    return recipe


def _setting(field: str, *kinds: type[Any]) -> Callable[[Recipe, Any], Recipe]:
    """The change that sets `field` in all steps of those kinds."""

    def change(recipe: Recipe, value: Any) -> Recipe:
        if not any(isinstance(step, kinds) for step in recipe):
            raise RecipeError(f"the recipe has no {kinds[0].__name__.lower()} step to change")
        return tuple(
            replace(step, **{field: value}) if isinstance(step, kinds) else step for step in recipe
        )

    return change


def _size(recipe: Recipe, size: Size) -> Recipe:
    """Every size keeps its proportion to the tensor's: 256 and 224 become 512 and 448."""
    old = check(without(recipe, Quantize)).size
    if old is None:
        raise RecipeError("the recipe has no one size; change `resize` instead")

    def scaled(sides: Size) -> Size:
        return max(sides[0] * size[0] // old[0], 1), max(sides[1] * size[1] // old[1], 1)

    recipe = tuple(step.scaled(scaled) for step in recipe)
    if check(without(recipe, Quantize)).size != size:
        raise RecipeError("the recipe's padding does not allow that size")
    return recipe


def _resize(recipe: Recipe, box: Size) -> Recipe:
    recipe = _setting("size", Resize)(recipe, box)
    return tuple(step.with_size(box) if isinstance(step, Resize) else step for step in recipe)


class _Normalising(NamedTuple):
    """Where a recipe subtracts its mean and divides by its std. A missing step's slice is empty."""

    mean: slice
    std: slice
    is_unit: bool  # whether the values run from 0 to 1 there


def _normalising(recipe: Recipe) -> _Normalising:
    casts = [index for index, step in enumerate(recipe) if isinstance(step, Cast)]
    if not casts:
        raise RecipeError("the recipe gives raw pixels; add `dtype: float32` too")
    start = casts[0] + 1
    is_unit = recipe[start] in _TO_UNIT
    if is_unit:
        start += 1
    middle = start + 1 if _operator(recipe[start]) == "subtract" else start
    end = middle + 1 if _operator(recipe[middle]) in ("divide", "multiply") else middle
    if find(recipe[end:], Arithmetic):
        raise RecipeError("the recipe's arithmetic is not one mean and one std; write `steps`")
    return _Normalising(slice(start, middle), slice(middle, end), is_unit)


def _spliced(recipe: Recipe, part: slice, step: Step) -> Recipe:
    return (*recipe[: part.start], step, *recipe[part.stop :])


def _operator(step: Step) -> str | None:
    return step.operator if isinstance(step, Arithmetic) else None


def _require_scale(values: Values, is_unit: bool) -> None:
    if is_unit and max(values) > 2:
        raise RecipeError("this recipe's values run from 0 to 1 here; divide yours by 255")
    if not is_unit and 0 < max(values) < 1:
        raise RecipeError("this recipe's values run from 0 to 255 here; multiply yours by 255")


def _mean(recipe: Recipe, mean: Values) -> Recipe:
    if find(recipe, Aipp):
        return _setting("mean", Aipp)(recipe, mean)
    return _spliced(recipe, _normalising(recipe).mean, Arithmetic("subtract", mean))


def _std(recipe: Recipe, std: Values) -> Recipe:
    if not 1e-30 < min(std) <= max(std) < 1e30:
        raise RecipeError("must be above 0, and of a size that float32 holds")
    if find(recipe, Aipp):
        return _setting("std", Aipp)(recipe, std)
    part = _normalising(recipe).std
    if _operator(recipe[part.start]) == "multiply":
        return _spliced(recipe, part, Arithmetic("multiply", reciprocals(std)))
    return _spliced(recipe, part, Arithmetic("divide", std))


def _scale(recipe: Recipe, top: int) -> Recipe:
    """Pixel values from 0 to 1 or from 0 to 255, with no mean or std."""
    kept = tuple(step for step in recipe if not isinstance(step, Arithmetic))
    after_cast = _normalising(kept).mean
    return _spliced(kept, after_cast, _DIVIDE_BY_255) if top == 1 else kept


def _dtype(recipe: Recipe, dtype: Dtype) -> Recipe:
    """A last cast, so that the arithmetic keeps its precision. It takes the place of `quantize`."""
    if any(step.dtype == dtype for step in find(recipe, Quantize)):
        return recipe
    if dtype in CODES and dtype != "uint8":
        raise RecipeError(
            f"{dtype} needs a scale; write quantize: {{dtype: {dtype}, scale: S, zero_point: Z}}"
        )
    recipe = without(recipe, Quantize)
    casts = find(recipe, Cast)
    present = casts[-1].dtype if casts else "uint8"
    if dtype == present:
        return recipe
    if dtype.startswith("int"):
        raise RecipeError(f"{dtype} is for texts")
    return _before_layout(recipe, Cast(dtype))


def _quantize(recipe: Recipe, keys: Mapping[str, Any]) -> Recipe:
    return _before_layout(without(recipe, Quantize), Quantize(**keys))


def _before_layout(recipe: Recipe, step: Step) -> Recipe:
    index = recipe.index(find(recipe, Layout)[0])
    return _spliced(recipe, slice(index, index), step)


def _mirror(recipe: Recipe, is_on: bool) -> Recipe:
    kept = tuple(step for step in recipe if not isinstance(step, Mirror))
    if not is_on:
        return kept
    end = max(index for index, step in enumerate(kept) if isinstance(step, SpatialStep)) + 1
    return (*kept[:end], Mirror(True), *kept[end:])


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
    "mirror": _mirror,
    "dtype": _dtype,
    "scale": _scale,
    "mean": _mean,
    "std": _std,
    "quantize": _quantize,
    "layout": _setting("order", Layout),
}
_VALUE_KEYS = ("scale", "mean", "std")
# The key of `extends` that sets each field of a step.
_KEYS: dict[type[Any], dict[str, str]] = {
    Decode: {"library": "library", "color": "color", "exif": "exif"},
    Resize: {"size": "resize", "rule": "rule", "filter": "filter", "rounding": "resize_rounding"},
    Crop: {"rounding": "crop_rounding", "offset": "crop_offset"},
    Mirror: {"is_on": "mirror"},
    Pad: {"value": "pad_value", "anchor": "pad_anchor"},
}


def one_line(recipe: Recipe, start: str = "", stressed: Collection[str] = ()) -> str:
    """As changes to the preset `start` if possible, else to the nearest preset, else as steps.

    The `stressed` keys are written even where the preset has them so already.
    """
    settings = _settings(recipe)
    # `scale` rewrites the arithmetic, so it can be left out only together with the mean and std.
    unscaled = {key: settings[key] for key in settings if key in stressed or key not in _VALUE_KEYS}
    spellings = []
    for (name, preset), changes in product(PRESETS.items(), (settings, unscaled)):
        if not _gives(preset.recipe, changes, recipe):
            continue
        optional = [key for key in reversed(changes) if key not in stressed]
        for key in optional:
            fewer = {other: value for other, value in changes.items() if other != key}
            if _gives(preset.recipe, fewer, recipe):
                changes = fewer
        spellings.append({"extends": name, **changes})
    if not spellings:
        return flow_yaml({"steps": to_json(recipe)})
    return flow_yaml(min(spellings, key=lambda keys: (keys["extends"] != start, len(keys))))


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The changes that would give these steps from a preset of the same build."""
    kind = check(recipe)
    settings: dict[str, Any] = {"size": kind.size} if kind.size else {}
    for step in recipe:
        settings |= {key: getattr(step, name) for name, key in _KEYS.get(type(step), {}).items()}
    settings["dtype"] = check(without(recipe, Quantize)).dtype
    if settings["dtype"] != "uint8":
        settings["scale"] = 255
    for step in find(recipe, Arithmetic):
        if step == _DIVIDE_BY_255 and "mean" not in settings:
            settings["scale"] = 1
        elif step.operator == "subtract":
            settings["mean"] = step.values
        else:
            settings["std"] = step.values
    for codes in find(recipe, Quantize):
        if settings["dtype"] == "uint8":
            del settings["dtype"]
        settings["quantize"] = vars(codes)
    settings["layout"] = kind.order
    return settings


def _gives(start: Recipe, changes: Mapping[str, Any], recipe: Recipe) -> bool:
    try:
        return changed(start, changes) == recipe
    except RecipeError:
        return False
