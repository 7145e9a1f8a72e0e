"""The ways in which another script may decode, resize, crop, pad or normalise differently."""

import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.diff.probes import ByteFormat
from tensormill.image_io.pixels import Pixels, as_array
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
from tensormill.recipes.steps.base import Operation
from tensormill.recipes.steps.resize import FILTERS
from tensormill.recipes.values import ValueMap

HAS_OPENCV = importlib.util.find_spec("cv2") is not None
_ROUNDINGS = ("floor", "half-even", "half-up", "ceil")
_CROP_SHARES = (0.875, 0.9, 0.95, 1.0)
_LIBRARY_NAMES = {"pillow": "Pillow", "opencv": "OpenCV"}
_SAME_LEVELS = 0.004  # ImageNet's mean as 123.675 and as 123.68 are told apart
_SAME_LEVELS_IN_FLOAT16 = 0.12
_USUAL_SIDES = (232, 236, 256, 288, 342)  # before a crop
_CUBIC = -0.75  # PyTorch's and OpenCV's; Pillow has -0.5


@dataclass(frozen=True)
class Suspect:
    cause: str
    changes: dict[str, Any]
    weight: int = 1  # of two explanations that fit, the lighter is given
    quirk: str | None = None  # a field of OddResize, for what no recipe can say


@dataclass(frozen=True)
class OddResize(Resize):
    """One that other scripts do and no recipe offers. It serves only to recognise those."""

    sideways: bool = False  # the new width is taken for the height
    aliased: bool = False  # the filter does not widen as the image shrinks

    def new_size(self, size: Size) -> Size:
        height, width = super().new_size(size)
        return (width, height) if self.sideways else (height, width)

    def operation(self, size: Size) -> Operation:
        if not self.aliased:
            return super().operation(size)
        return partial(_interpolate, size=self.new_size(size), cubic=self.filter == "bicubic")


def _interpolate(pixels: Pixels, size: Size, cubic: bool) -> NDArray[Any]:
    array = as_array(pixels)
    rows = _along_rows(array, size[0], cubic)
    values = _along_rows(rows.swapaxes(0, 1), size[1], cubic).swapaxes(0, 1)
    if array.dtype == np.uint8:
        values = np.rint(values).clip(0, 255)
    return values.astype(array.dtype)


def _along_rows(array: NDArray[Any], count: int, cubic: bool) -> NDArray[np.float32]:
    centres = (np.arange(count) + 0.5) * len(array) / count - 0.5
    out = np.zeros((count, *array.shape[1:]), np.float32)
    neighbours = (-1, 0, 1, 2) if cubic else (0, 1)
    for neighbour in neighbours:
        rows = np.floor(centres).astype(int) + neighbour
        away = np.abs(centres - rows)
        inner = ((_CUBIC + 2) * away - _CUBIC - 3) * away**2 + 1
        outer = _CUBIC * (((away - 5) * away + 8) * away - 4)
        weights = np.where(away <= 1, inner, outer) if cubic else 1 - away
        out += weights.astype(np.float32)[:, None, None] * array[rows.clip(0, len(array) - 1)]
    return out


def merged(suspects: Sequence[Suspect]) -> dict[str, Any]:
    return {key: value for suspect in suspects for key, value in suspect.changes.items()}


def with_suspects(recipe: Recipe, suspects: Sequence[Suspect]) -> Recipe | None:
    """None if they make it impossible."""
    try:
        made = changed(recipe, merged(suspects))
        check(made)
    except RecipeError:
        return None
    quirks: dict[str, Any] = {suspect.quirk: True for suspect in suspects if suspect.quirk}
    return tuple(
        OddResize(**vars(step), **quirks) if quirks and isinstance(step, Resize) else step
        for step in made
    )


def format_suspects(ours: TensorKind, reading: ByteFormat) -> Iterator[Suspect]:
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
    exif = _exif(recipe) if any_rotated else ()
    choices = product([None, *exif], [None, *_sizes(recipe)], [None, *_placements(recipe)])
    combinations = [tuple(filter(None, choice)) for choice in choices]
    return sorted(combinations, key=lambda suspects: sum(suspect.weight for suspect in suspects))


def _exif(recipe: Recipe) -> Iterator[Suspect]:
    applied = find(recipe, Decode)[0].exif
    who = "we apply it and they do not" if applied else "they apply it and we do not"
    yield Suspect(f"EXIF rotation: {who}", {"exif": not applied})


def resamplers(recipe: Recipe, *, shrinks: bool, exact: bool) -> Iterator[Suspect]:
    """Antialiasing shows only where an image `shrinks`."""
    resizes = find(recipe, Resize)
    if not resizes:
        return
    ours = resizes[0]
    our_name = f"{_LIBRARY_NAMES[ours.library]} {ours.filter}"
    we_antialias = _antialiases(ours.library, ours.filter)
    if shrinks and we_antialias and not exact:
        for filter_ in ("bilinear", "bicubic"):
            cause = (
                f"no antialiasing: theirs shrinks by plain {filter_} interpolation, as OpenCV "
                f"and PyTorch's antialias=False do; ours is {our_name}"
            )
            changes = {} if filter_ == ours.filter else {"filter": filter_}
            yield Suspect(cause, changes, quirk="aliased")
    libraries = ["pillow", "opencv"] if HAS_OPENCV else ["pillow"]
    for library in libraries:
        for filter_ in FILTERS[library]:
            theirs = {"library": library, "filter": filter_}
            changes = {key: value for key, value in theirs.items() if value != getattr(ours, key)}
            if not changes:
                continue
            cause = (
                f"another resize {' and '.join(changes)}: "
                f"theirs is {_LIBRARY_NAMES[library]} {filter_}, ours {our_name}"
            )
            if shrinks and _antialiases(library, filter_) != we_antialias:
                cause += f", so {'theirs' if we_antialias else 'ours'} has no antialiasing"
            yield Suspect(cause, changes, weight=len(changes))


def _antialiases(library: str, filter_: str) -> bool:
    return filter_ != "nearest" if library == "pillow" else filter_ == "area"


def _sizes(recipe: Recipe) -> Iterator[Suspect]:
    size = check(recipe).size
    resizes = find(recipe, Resize)
    if size is None or not resizes:
        return
    ours = resizes[0]
    if ours.rule == "stretch":
        cause = "stretch against crop: they keep the aspect ratio and crop, we stretch"
        yield Suspect(cause, {"rule": "short-side"})
    else:
        for box in dict.fromkeys([size, ours.size]):
            cause = f"stretch against crop: they stretch to {_shown(box)}, we keep the aspect ratio"
            changes: dict[str, Any] = {"rule": "stretch"}
            if box != ours.size:
                changes["resize"] = box
            yield Suspect(cause, changes)
        cause = "width and height transposed: they swap the two sides when they resize"
        yield Suspect(cause, {}, weight=2, quirk="sideways")
    if find(recipe, Crop):
        for box in _other_boxes(size, ours.size):
            sizes = f"theirs is {_shown(box)}, ours {_shown(ours.size)}"
            yield Suspect(f"another size before the crop: {sizes}", {"resize": box}, weight=2)
    for rounding in _ROUNDINGS:
        if rounding != ours.rounding:
            cause = f"the resized side is off by a pixel: they round {rounding}, we {ours.rounding}"
            yield Suspect(cause, {"resize_rounding": rounding}, weight=2)


def _other_boxes(cropped: Size, our_box: Size) -> list[Size]:
    """Sizes to which scripts often resize before such a crop."""
    boxes = [(int(cropped[0] / share), int(cropped[1] / share)) for share in _CROP_SHARES]
    boxes += [(side, side) for side in _USUAL_SIDES if side >= max(cropped)]
    boxes += [(our_box[0] + pixels, our_box[1] + pixels) for pixels in (-1, 1)]
    return [box for box in dict.fromkeys(boxes) if box != our_box]


def _placements(recipe: Recipe) -> Iterator[Suspect]:
    crops, pads = find(recipe, Crop), find(recipe, Pad)
    if crops:
        yield from _crops(crops[0])
    if pads:
        yield from _pads(pads[0])


def _crops(ours: Crop) -> Iterator[Suspect]:
    for rounding in ("floor", "half-even", "ceil"):
        if rounding != ours.rounding:
            cause = f"a crop off by a pixel: they round its offset {rounding}, we {ours.rounding}"
            yield Suspect(cause, {"crop_rounding": rounding})
    roundings = dict.fromkeys([ours.rounding, "floor"])
    for rounding, down, right in product(roundings, (0, 1, -1), (0, 1, -1)):
        if not (down or right):
            continue
        changes: dict[str, Any] = {"crop_offset": (ours.offset[0] + down, ours.offset[1] + right)}
        if rounding != ours.rounding:
            changes["crop_rounding"] = rounding
        cause = f"a crop off by a pixel: theirs lies {down:+} down and {right:+} right"
        yield Suspect(cause, changes, weight=1 + len(changes))


def _pads(ours: Pad) -> Iterator[Suspect]:
    anchor = "top-left" if ours.anchor == "center" else "center"
    yield Suspect(f"another padding: their image lies at the {anchor}", {"pad_anchor": anchor})
    for value in (0, 114, 127, 128, 255):
        if ours.value != (value,):
            yield Suspect(f"another padding: theirs is {value}", {"pad_value": (value,)})


def _shown(size: Size) -> str:
    return str(size[0]) if size[0] == size[1] else f"{size[0]}x{size[1]}"


def same_within(dtype: str) -> float:
    return _SAME_LEVELS_IN_FLOAT16 if dtype == "float16" else _SAME_LEVELS


def spellings(theirs: ValueMap, levels: float) -> Iterator[dict[str, Any]]:
    """Changes that give their values, those with the fewest digits first."""
    for digits in range(9):
        for scale in (1, 255):
            decimals = digits if scale == 1 else digits - 2
            exact_std = scale / (255 * theirs.gain)
            mean = np.round(-theirs.bias * exact_std, decimals) + 0.0  # which turns -0.0 into 0.0
            std = np.round(exact_std, max(decimals, 0))
            if std.min() > 0 and theirs.is_near(ValueMap(scale / (255 * std), -mean / std), levels):
                changes: dict[str, Any] = {"scale": scale}
                if np.any(mean != 0):
                    changes["mean"] = _values(mean)
                if np.any(std != 1):
                    changes["std"] = _values(std)
                yield changes


def value_cause(ours: ValueMap, theirs: ValueMap, changes: dict[str, Any], levels: float) -> str:
    if theirs.is_near(ValueMap(ours.gain * 255, ours.bias), levels):
        return "0-255 against 0-1: they do not divide by 255"
    if theirs.is_near(ValueMap(ours.gain / 255, ours.bias), levels):
        return "0-255 against 0-1: they divide by 255 once more"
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
