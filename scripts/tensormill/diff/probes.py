"""The few samples that explanations are tried on, and fitting their bytes to our pixels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.exports.result import Sample
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS
from tensormill.image_io.pixels import Pixels, as_array, size_of
from tensormill.images.pixel_view import PixelView
from tensormill.recipes.apply import Pipeline
from tensormill.recipes.check import TensorKind
from tensormill.recipes.steps import Cast, Decode, Layout, Pad, Recipe, Resize, Step, find
from tensormill.recipes.steps.base import SpatialStep, ValueStep
from tensormill.recipes.steps.state import Dtype, Order, TensorType
from tensormill.recipes.values import ValueMap

DTYPES: tuple[Dtype, ...] = ("float32", "uint8", "float16", "float64")
# Any other pixel is off by a whole level; float16 rounds by far less than this.
_EXACT_LEVELS = 0.3
NEAR_LEVELS = 0.6  # on average. Resizers that round differently stay within it
GLANCE = (slice(None, None, 7), slice(None, None, 7))  # enough pixels to rule a suspect out


class Pair(NamedTuple):
    """One of our samples, and a way to read what they made of it."""

    sample: Sample
    read: Callable[[], bytes]
    flipped_first: tuple[int, ...] = ()  # the axes along which they flipped the original image


class Probe:
    """One of their files, and what any recipe makes of the same image."""

    def __init__(self, ours: PixelView, pair: Pair, original: Path | None) -> None:
        self.sample = pair.sample
        self.size = ours.size(pair.sample)
        self.source_size = ours.source_size(pair.sample)
        self._pair = pair
        self._ours = ours
        self._original = original
        self._decoded = lru_cache(2)(self._decode)
        self._resized = lru_cache(32)(self._resize)

    @cached_property
    def theirs(self) -> bytes:
        return self._pair.read()

    def made_by(self, recipe: Recipe) -> NDArray[Any]:
        """Height x width x channels. With no original, our own geometry is all there is."""
        if self._original is None:
            pixels = self._ours.values.pixels(self._ours.channels_last(self.sample))
            swapped = find(recipe, Decode)[0].color != self._ours.kind.color
            steps: Recipe = tuple(step for step in recipe if not isinstance(step, SpatialStep))
            start: Pixels = pixels[..., ::-1] if swapped else pixels
        else:
            # Many suspects share the decoding and a resize right after it, so those are cached.
            shared = 2 if isinstance(recipe[1], Resize) else 1
            start = self._resized(recipe[:shared])
            steps = recipe[shared:]
        return as_array(_through(start, steps))

    def forget(self) -> None:
        """A decoded photo can take 50 MB."""
        vars(self).pop("theirs", None)
        self._decoded.cache_clear()
        self._resized.cache_clear()

    def _decode(self, step: Decode) -> Pixels:
        data = self._original.read_bytes() if self._original else b""
        pixels, _ = step.read(data, DEFAULT_MAX_PIXELS)
        if self._pair.flipped_first:
            return np.ascontiguousarray(np.flip(as_array(pixels), self._pair.flipped_first))
        return pixels

    def _resize(self, head: Recipe) -> Pixels:
        return _through(self._decoded(find(head, Decode)[0]), head)


def has_exif_rotation(sample: Sample) -> bool:
    """Whether it was applied or not."""
    return not {"exif", "rotated"}.isdisjoint(sample.notes.split(","))


def _through(pixels: Pixels, steps: Recipe) -> Pixels:
    return Pipeline(steps, DEFAULT_MAX_PIXELS).for_size(size_of(pixels)).apply(pixels)


def pixels_only(recipe: Recipe) -> Recipe:
    """With no arithmetic. Padding that comes after some is NaN, as it follows no pixel."""
    steps: list[Step] = []
    computed = False
    for step in recipe:
        arithmetic = isinstance(step, ValueStep) and not isinstance(step, Cast | Layout)
        computed |= arithmetic
        if isinstance(step, Pad) and computed:
            steps.append(replace(step, value=(math.nan,)))
        elif not arithmetic:
            steps.append(Cast("float32") if isinstance(step, Cast) else step)
    return tuple(steps)


@dataclass(frozen=True)
class ByteFormat:
    """A way in which their file may hold a picture."""

    dtype: TensorType
    order: Order
    swapped: bool

    def values(self, data: bytes, shape: tuple[int, ...]) -> NDArray[Any] | None:
        """Height x width x channels, with the channels in our order. None if the size is wrong."""
        height, width, channels = shape
        if len(data) != height * width * channels * np.dtype(self.dtype).itemsize:
            return None
        flat = np.frombuffer(data, self.dtype)
        if self.order == "chw":
            array = flat.reshape(channels, height, width).transpose(1, 2, 0)
        else:
            array = flat.reshape(shape)
        return array[..., ::-1] if self.swapped else array


def readings(ours: TensorKind) -> list[ByteFormat]:
    """Ours first, so that it wins where the images cannot tell, as grey ones cannot."""
    orders: list[Order] = ["chw", "hwc"] if ours.order == "chw" else ["hwc", "chw"]
    dtypes = _dtypes_beside(ours.dtype)
    if ours.channels == 1:  # one channel has no order
        return [ByteFormat(dtype, orders[0], swapped=False) for dtype in dtypes]
    every = product((False, True), orders, dtypes)
    return [ByteFormat(dtype, order, swapped) for swapped, order, dtype in every]


def dtype_of(data: bytes, values: int, ours: TensorType) -> TensorType | None:
    """The type in which that many values fill the file."""
    for dtype in _dtypes_beside(ours):
        if len(data) == values * np.dtype(dtype).itemsize:
            return dtype
    return None


def _dtypes_beside(ours: TensorType) -> tuple[TensorType, ...]:
    """Their file is taken for quantised codes only if ours holds those."""
    return DTYPES if ours in DTYPES else (ours, *DTYPES)


def fit(pairs: Sequence[tuple[NDArray[Any], NDArray[Any]]], *, exact: bool) -> ValueMap | None:
    """The map from pixels to their values, if there is one. A NaN pixel is padding, and skipped."""
    channels = pairs[0][0].shape[-1]
    with np.errstate(all="ignore"):
        pixels = np.concatenate([ours.reshape(-1, channels) for ours, _ in pairs], dtype=float)
        values = np.concatenate([theirs.reshape(-1, channels) for _, theirs in pairs], dtype=float)
        real = ~np.isnan(pixels[:, 0])
        pixels, values = pixels[real], values[real]
        if not len(pixels):
            return None
        centred = pixels - pixels.mean(axis=0)
        gain = (centred * values).sum(axis=0) / (centred**2).sum(axis=0)
        bias = values.mean(axis=0) - gain * pixels.mean(axis=0)
        gaps = np.abs(values - gain * pixels - bias)
        levels = gaps.max(axis=0) / _EXACT_LEVELS if exact else gaps.mean(axis=0) / NEAR_LEVELS
        return ValueMap(gain, bias) if np.all(levels < gain) else None


def correlation(pixels: NDArray[Any], values: NDArray[Any]) -> float:
    """The mean over the channels, or 0 where their values are not numbers."""
    real = ~np.isnan(pixels[..., 0])
    with np.errstate(all="ignore"):
        ours = _centred(pixels[real])
        theirs = _centred(values[real])
        spread = np.sqrt((ours * ours).sum(axis=0) * (theirs * theirs).sum(axis=0))
        by_channel = (ours * theirs).sum(axis=0) / spread
    return float(np.nan_to_num(by_channel, posinf=0, neginf=0).mean())


def _centred(rows: NDArray[Any]) -> NDArray[np.float64]:
    floats = rows.astype(np.float64)
    centred: NDArray[np.float64] = floats - floats.sum(axis=0) / len(floats)
    return centred
