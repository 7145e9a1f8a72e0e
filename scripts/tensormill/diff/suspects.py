"""The ways in which another script may decode, resize, crop, pad or normalise differently."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.diff.odd_resize import OddResize
from tensormill.diff.probes import Reading
from tensormill.recipes.changes import changed
from tensormill.recipes.check import TensorKind, check
from tensormill.recipes.steps import (
    Crop,
    Decode,
    Pad,
    Recipe,
    RecipeError,
    Resize,
    Size,
    find,
    flow_yaml,
)
from tensormill.recipes.steps.resize import FILTERS
from tensormill.recipes.values import ValueMap

HAS_OPENCV = importlib.util.find_spec("cv2") is not None
_ROUNDINGS = ("floor", "half-even", "half-up", "ceil")
_CROP_SHARES = (0.875, 0.9, 0.95, 1.0)
_LIBRARY_NAMES = {"pillow": "Pillow", "opencv": "OpenCV"}
_SAME_LEVELS = 0.004  # ImageNet's mean as 123.675 and as 123.68 are told apart
_SAME_LEVELS_IN_FLOAT16 = 0.12


@dataclass(frozen=True)
class Suspect:
    cause: str
    changes: dict[str, Any]
    weight: int = 1  # of two explanations that fit, the lighter is given
    quirk: str | None = None  # a field of OddResize, for what no recipe can say


def merged(suspects: Sequence[Suspect]) -> dict[str, Any]:
    return {key: value for one in suspects for key, value in one.changes.items()}


def with_suspects(recipe: Recipe, suspects: Sequence[Suspect]) -> Recipe | None:
    """None if they make it impossible."""
    try:
        made = changed(recipe, merged(suspects))
        check(made)
    except RecipeError:
        return None
    quirks: dict[str, Any] = {one.quirk: True for one in suspects if one.quirk}
    return tuple(
        OddResize(**vars(step), **quirks) if quirks and isinstance(step, Resize) else step
        for step in made
    )


def format_suspects(ours: TensorKind, reading: Reading) -> Iterator[Suspect]:
    if reading.swapped:
        color = "bgr" if ours.color == "rgb" else "rgb"
        cause = f"swapped channels: theirs are {color.upper()}, ours {ours.color.upper()}"
        yield Suspect(cause, {"color": color})
    if reading.order != ours.order:
        cause = f"HWC against CHW: theirs is {reading.order.upper()}, ours {ours.order.upper()}"
        yield Suspect(cause, {"layout": reading.order})
    if reading.dtype != ours.dtype:
        cause = f"data type: theirs is {reading.dtype}, ours {ours.dtype}"
        yield Suspect(cause, {"dtype": reading.dtype})


def geometries(recipe: Recipe, any_rotated: bool) -> list[tuple[Suspect, ...]]:
    """At most one suspect of each kind that moves pixels, the simplest combinations first."""
    kinds = [_exif(recipe) if any_rotated else (), _sizes(recipe), _placements(recipe)]
    choices = product(*([None, *kind] for kind in kinds))
    combined = (tuple(one for one in choice if one is not None) for choice in choices)
    return sorted(combined, key=lambda suspects: sum(one.weight for one in suspects))


def _exif(recipe: Recipe) -> Iterator[Suspect]:
    applied = find(recipe, Decode)[0].exif
    who = "we apply it and they do not" if applied else "they apply it and we do not"
    yield Suspect(f"EXIF rotation: {who}", {"exif": not applied})


def resamplers(recipe: Recipe, shrinks: bool, exact: bool) -> Iterator[Suspect]:
    """Antialiasing shows only where an image `shrinks`."""
    for ours in find(recipe, Resize)[:1]:
        antialiases = _antialiases(ours.library, ours.filter)
        for filter_ in ("bilinear", "bicubic") if shrinks and antialiases and not exact else ():
            cause = (
                f"no antialiasing: theirs shrinks by plain {filter_} interpolation, as OpenCV "
                "and PyTorch's antialias=False do; "
                f"ours is {_LIBRARY_NAMES[ours.library]} {ours.filter}"
            )
            same = filter_ == ours.filter
            yield Suspect(cause, {} if same else {"filter": filter_}, quirk="aliased")
        for library in _LIBRARY_NAMES:
            for filter_ in FILTERS[library] if HAS_OPENCV or library == "pillow" else ():
                theirs = {"library": library, "filter": filter_}
                changes = {k: value for k, value in theirs.items() if value != getattr(ours, k)}
                cause = (
                    f"another resize {' and '.join(changes)}: theirs is {_LIBRARY_NAMES[library]} "
                    f"{filter_}, ours {_LIBRARY_NAMES[ours.library]} {ours.filter}"
                )
                if shrinks and _antialiases(library, filter_) != antialiases:
                    cause += f", so {'theirs' if antialiases else 'ours'} has no antialiasing"
                if changes:
                    yield Suspect(cause, changes, len(changes))


def _antialiases(library: str, filter_: str) -> bool:
    return filter_ != "nearest" if library == "pillow" else filter_ == "area"


def _sizes(recipe: Recipe) -> Iterator[Suspect]:
    size, resizes = check(recipe).size, find(recipe, Resize)
    if size is None or not resizes:
        return
    ours = resizes[0]
    boxes = [(int(size[0] / share), int(size[1] / share)) for share in _CROP_SHARES]
    boxes += [(side, side) for side in (232, 236, 256, 288, 342) if side >= max(size)]
    boxes += [(ours.size[0] + step, ours.size[1] + step) for step in (-1, 1)]
    others = [box for box in dict.fromkeys(boxes) if box != ours.size and find(recipe, Crop)]
    if ours.rule == "stretch":
        kept = "stretch against crop: they keep the aspect ratio and crop, we stretch"
        yield Suspect(kept, {"rule": "short-side"})
    else:
        for box in dict.fromkeys([size, ours.size]):
            cause = f"stretch against crop: they stretch to {_shown(box)}, we keep the aspect ratio"
            yield Suspect(
                cause, {"rule": "stretch"} | ({"resize": box} if box != ours.size else {})
            )
        cause = "width and height transposed: they swap the two sides when they resize"
        yield Suspect(cause, {}, 2, quirk="sideways")
    for box in others:
        cause = f"another size before the crop: theirs is {_shown(box)}, ours {_shown(ours.size)}"
        yield Suspect(cause, {"resize": box}, 2)
    for rounding in _ROUNDINGS:
        if rounding != ours.rounding:
            cause = f"the resized side is off by a pixel: they round {rounding}, we {ours.rounding}"
            yield Suspect(cause, {"resize_rounding": rounding}, 2)


def _placements(recipe: Recipe) -> Iterator[Suspect]:
    for crop in find(recipe, Crop)[:1]:
        for rounding in ("floor", "half-even", "ceil"):
            if rounding != crop.rounding:
                cause = (
                    f"a crop off by a pixel: they round its offset {rounding}, we {crop.rounding}"
                )
                yield Suspect(cause, {"crop_rounding": rounding})
        for rounding, down, right in product(
            {crop.rounding: 0, "floor": 0}, (0, 1, -1), (0, 1, -1)
        ):
            changes = {"crop_offset": (crop.offset[0] + down, crop.offset[1] + right)}
            other = {} if rounding == crop.rounding else {"crop_rounding": rounding}
            if down or right:
                cause = f"a crop off by a pixel: theirs lies {down:+} down and {right:+} right"
                yield Suspect(cause, changes | other, 2 + len(other))
    for pad in find(recipe, Pad)[:1]:
        anchor = "top-left" if pad.anchor == "center" else "center"
        yield Suspect(f"another padding: their image lies at the {anchor}", {"pad_anchor": anchor})
        for value in (0, 114, 127, 128, 255):
            if pad.value != (value,):
                yield Suspect(f"another padding: theirs is {value}", {"pad_value": (value,)})


def _shown(size: Size) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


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
