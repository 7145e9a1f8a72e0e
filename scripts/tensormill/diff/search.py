"""Searching for the recipe that reproduces their files. Nothing is claimed that was not run."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np

from tensormill.diff.probes import (
    DTYPES,
    GLANCE,
    NEAR_LEVELS,
    ByteFormat,
    Probe,
    correlation,
    fit,
    has_exif_rotation,
    pixels_only,
    readings,
)
from tensormill.diff.suspects import (
    Suspect,
    format_suspects,
    geometries,
    resamplers,
    same_within,
    spellings,
    value_cause,
    with_suspects,
)
from tensormill.exports.geometry import Array
from tensormill.image_io.limits import UnusableImageError
from tensormill.recipes.check import TensorKind, check
from tensormill.recipes.steps import Quantize, Recipe, Resize, find, flow_yaml, without
from tensormill.recipes.steps.quantize import CodeRounding
from tensormill.recipes.values import ValueMap

# Correlations that are reason enough to try a geometry.
_EXACT_LIKENESS = 0.9999
_NEAR_LIKENESS = 0.999
# How many of the geometries that came closest are tried again with each other filter.
_EXACT_RETRIES = 32
_NEAR_RETRIES = 6
_MAX_SEARCHES = 4
_MAX_SPELLINGS = 4
_ROUNDING_LEVELS = 0.4
# Resizers that clip at different points disagree at edges: this share may be this far off.
_FAR_SHARE = 0.01
_FAR_LEVELS = 2.5
_LARGEST_ITEM_BYTES = 8
_SOME_PIXELS = (slice(None, None, 3), slice(None, None, 3))


@dataclass(frozen=True)
class Explanation:
    suspects: list[Suspect]  # one with no `cause` follows from the others
    recipe: Recipe
    exact: bool  # whether its pixels are theirs, or only near them
    gap: float  # the largest: in values if it is exact, else in grey levels


def explain(
    recipe: Recipe, probes: Sequence[Probe], others: Sequence[Probe], *, with_originals: bool
) -> Explanation | None:
    """Search on `probes`, whose first is tried on every suspect, then confirm on `others`."""
    data = probes[0].theirs
    is_blank = data[_LARGEST_ITEM_BYTES:] == data[:-_LARGEST_ITEM_BYTES]  # one value all over
    if is_blank:
        return None
    if with_originals and (found := _other_rounding(recipe, [*probes, *others])):
        return found
    for exact in (True, False):
        search = _RecipeSearch(recipe, probes, exact=exact, with_originals=with_originals)
        if found := search.run(others):
            return found
    return None


def _other_rounding(recipe: Recipe, probes: Sequence[Probe]) -> Explanation | None:
    """Of `quantize`. It moves a code by one, which would pass for another decoder."""

    kind = check(recipe)
    reading = ByteFormat(kind.dtype, kind.order, swapped=False)

    def reproduces(made: Recipe) -> bool:
        for probe in probes:
            ours = probe.made_by(made)
            theirs = reading.values(probe.theirs, ours.shape)
            probe.forget()
            if theirs is None or not np.array_equal(ours, theirs):
                return False
        return True

    for codes, rounding in product(find(recipe, Quantize), get_args(CodeRounding)):
        cause = f"rounding to codes: theirs is {rounding}, ours {codes.rounding}"
        suspect = Suspect(cause, {"quantize": vars(codes) | {"rounding": rounding}})
        made = with_suspects(recipe, [suspect]) if rounding != codes.rounding else None
        with suppress(UnusableImageError):
            if made and reproduces(made) and not reproduces(recipe):
                return Explanation([suspect], made, exact=True, gap=0)
    return None


def likeness(recipe: Recipe | None, probe: Probe) -> float:
    """The correlation of its pixels with their file, however that is stored."""
    if recipe is None:
        return 0
    try:
        pixels = probe.made_by(pixels_only(recipe))
    except UnusableImageError:
        return 0
    correlations = []
    for reading in readings(check(recipe)):
        values = reading.values(probe.theirs, pixels.shape)
        if values is not None:
            correlations.append(correlation(pixels[GLANCE], values[GLANCE]))
    return max(correlations, default=0)


def _shrinks(recipe: Recipe, probes: Sequence[Probe]) -> bool:
    resizes = find(recipe, Resize)
    if not resizes:
        return False
    sizes = [probe.source_size for probe in probes]
    return any(np.less(resizes[0].new_size(size), size).any() for size in sizes)


class _RecipeSearch:
    """For a recipe whose pixels are theirs if it is `exact`, and else for one that comes near."""

    def __init__(
        self, recipe: Recipe, probes: Sequence[Probe], *, exact: bool, with_originals: bool
    ) -> None:
        self._recipe = recipe
        self._kind = check(recipe)
        self._probes = list(probes)
        self._exact = exact
        self._with_originals = with_originals

    def run(self, others: Sequence[Probe]) -> Explanation | None:
        """A rounding rule shows on few image sizes, so a file that disagrees joins a new search."""
        for _ in range(_MAX_SEARCHES):
            found = self._first_that_fits()
            if found is None:
                return None
            for other in others:
                gap = self._largest_gap(found.recipe, [other])
                if gap is None:
                    self._probes.append(other)
                    break
                found = replace(found, gap=max(found.gap, gap))
            else:
                return found
        return None

    def _first_that_fits(self) -> Explanation | None:
        candidates = self._candidates() if self._with_originals else [()]
        for suspects in candidates:
            if found := self._try(suspects):
                return found
        return None

    def _candidates(self) -> Iterator[tuple[Suspect, ...]]:
        """A filter changes pixels only a little, so others are tried on the nearest misses."""
        any_rotated = any(has_exif_rotation(probe.sample) for probe in self._probes)
        min_likeness = _EXACT_LIKENESS if self._exact else _NEAR_LIKENESS
        retries = _EXACT_RETRIES if self._exact else _NEAR_RETRIES
        for sizing in _sizings(self._kind, self._probes[0]):
            sized = with_suspects(self._recipe, sizing)
            if sized is None:
                continue
            shrinks = _shrinks(sized, self._probes)
            filters = list(resamplers(sized, shrinks=shrinks, exact=self._exact))
            yield sizing
            for resampler in filters:
                yield (*sizing, resampler)
            moved = [sizing + suspects for suspects in geometries(sized, any_rotated)]
            alike = {}
            for index, suspects in enumerate(moved):
                alike[index] = likeness(with_suspects(self._recipe, suspects), self._probes[0])
                if alike[index] > min_likeness:
                    yield suspects
            nearest = sorted(alike, key=lambda index: -alike[index])[:retries]
            for index in sorted(nearest):
                for resampler in filters:
                    yield (*moved[index], resampler)

    def _try(self, suspects: Sequence[Suspect]) -> Explanation | None:
        geometry = with_suspects(self._recipe, suspects)
        if geometry is None:
            return None
        plain = pixels_only(geometry)
        with suppress(UnusableImageError):
            first = self._probes[0].made_by(plain)
            for reading in readings(self._kind):
                values = reading.values(self._probes[0].theirs, first.shape)
                if values is None or not fit([(first[GLANCE], values[GLANCE])], exact=self._exact):
                    continue
                theirs = self._fit_all(plain, reading)
                found = self._reproduce(suspects, reading, theirs) if theirs else None
                if found:
                    return found
        return None

    def _fit_all(self, plain: Recipe, reading: ByteFormat) -> ValueMap | None:
        pairs = []
        value_map = None
        for probe in self._probes:
            pixels = probe.made_by(plain)
            probe.forget()
            values = reading.values(probe.theirs, pixels.shape)
            if values is None:
                return None
            pairs.append((pixels[GLANCE].copy(), values[GLANCE]))
            value_map = fit(pairs, exact=self._exact)
            if not value_map:
                return None
        return value_map

    def _reproduce(
        self, suspects: Sequence[Suspect], reading: ByteFormat, theirs: ValueMap
    ) -> Explanation | None:
        """With the geometry and the format found, look for the mean and std that they typed."""
        ours = ValueMap.of(without(self._recipe, Quantize))
        for codes in find(self._recipe, Quantize):
            if reading.dtype == codes.dtype:  # a mean and a std are of the values before it
                theirs = ValueMap(theirs.gain * codes.scale, codes.dequantized(theirs.bias))
        levels = same_within(reading.dtype) if self._exact else NEAR_LEVELS
        suspects = [*suspects, *format_suspects(self._kind, reading)]
        in_their_order = theirs.reversed() if reading.swapped else theirs
        options: list[dict[str, Any]] = [{}]
        if not in_their_order.is_near(ours, levels):
            options = list(spellings(in_their_order, levels))[:_MAX_SPELLINGS]
        # Constants that were swapped along with the channels are no second cause.
        follows_from_swap = reading.swapped and theirs.is_near(ours, levels)
        first_found = None
        for changes in options:
            cause = ""
            if changes and not follows_from_swap:
                cause = value_cause(ours, in_their_order, changes, levels)
            all_suspects = [*suspects, Suspect(cause, changes)]
            made = with_suspects(self._recipe, all_suspects)
            gap = self._largest_gap(made, self._probes) if made else None
            if made is None or gap is None:
                continue
            found = Explanation(all_suspects, made, self._exact, gap)
            if gap == 0 or not self._exact:
                return found
            first_found = first_found or found
        # Fewer digits are likelier to be what they typed, unless more give their very bytes.
        return first_found

    def _largest_gap(self, recipe: Recipe, probes: Sequence[Probe]) -> float | None:
        """Over every value of every probe; None if it is more than rounding."""
        kind = check(recipe)
        scale = ValueMap.of(recipe)
        lowest, highest = np.sort([scale.bias, scale.bias + 255 * scale.gain], axis=0)
        reading = ByteFormat(kind.dtype, kind.order, swapped=False)
        largest = 0.0
        for probe in probes:
            try:
                made = probe.made_by(recipe)
            except UnusableImageError:
                return None
            values = reading.values(probe.theirs, made.shape)
            probe.forget()
            if values is None:
                return None
            if not self._exact:  # a resize of floats overshoots black and white
                made, values = made.clip(lowest, highest), values.clip(lowest, highest)
            gaps = np.abs(made.astype(np.float64) - values)
            levels = gaps / np.abs(scale.gain)
            if self._exact:
                is_close = levels.max() <= _ROUNDING_LEVELS
            else:
                is_far = np.mean(levels > _FAR_LEVELS) > _FAR_SHARE
                is_close = levels.mean() <= NEAR_LEVELS and not is_far
            if not is_close:
                return None
            largest = max(largest, float(gaps.max() if self._exact else levels.max()))
        return largest


def _sizings(ours: TensorKind, probe: Probe) -> Iterator[tuple[Suspect, ...]]:
    """The sizes that their byte count allows: ours, either way round, and squares."""
    areas = [len(probe.theirs) / (ours.channels * np.dtype(name).itemsize) for name in DTYPES]
    height, width = probe.size
    if height * width in areas:
        yield ()
    if not ours.size:  # it depends on the image, so no change of `size` can be tried
        return
    if height * width in areas and height != width:
        cause = f"width and height transposed: theirs is {width} high and {height} wide"
        yield (Suspect(f"{cause}, ours {height} and {width}", {"size": (width, height)}),)
    for side in map(math.sqrt, areas):
        if side.is_integer() and side and (side, side) != probe.size:
            cause = f"another size: theirs is {side:.0f}x{side:.0f}"
            yield (Suspect(cause, {"size": (int(side), int(side))}),)


def wrap_causes(recipe: Recipe, probes: Sequence[Probe], *, with_originals: bool) -> list[str]:
    """Recognise a mean that was subtracted in uint8, where 100 - 124 is 232.

    Returns that cause with any others that come with it, or none. No recipe can reproduce it.
    """
    candidates: list[list[Suspect]] = [[]]
    if with_originals:
        filters = resamplers(recipe, shrinks=_shrinks(recipe, probes), exact=True)
        candidates += [[resampler] for resampler in filters]
    kind = check(recipe)
    for suspects in candidates:
        geometry = with_suspects(recipe, suspects)
        if geometry is None:
            continue
        for reading in readings(kind):
            with suppress(UnusableImageError):
                if wrap := _wrap_cause(pixels_only(geometry), reading, probes):
                    others = [*suspects, *format_suspects(kind, reading)]
                    return [suspect.cause for suspect in others] + [wrap]
    return []


def _wrap_cause(plain: Recipe, reading: ByteFormat, probes: Sequence[Probe]) -> str | None:
    our_pixels, their_values = [], []
    for probe in probes:
        made = probe.made_by(plain)
        theirs = reading.values(probe.theirs, made.shape)
        if theirs is None:
            return None
        real = ~np.isnan(made[_SOME_PIXELS][..., 0])
        our_pixels.append(made[_SOME_PIXELS][real].astype(float))
        their_values.append(theirs[_SOME_PIXELS][real].astype(float))
        if probe is probes[0] and _subtracted_means(our_pixels[0], their_values[0]) is None:
            return None
        probe.forget()
    pixels = np.concatenate(our_pixels)
    means = _subtracted_means(pixels, np.concatenate(their_values))
    if means is None or not np.any(pixels < means):
        return None
    whole = [round(mean) for mean in means.tolist()]
    if reading.swapped:
        whole.reverse()
    listed = flow_yaml(whole if len(set(whole)) > 1 else whole[0])
    or_cast = " (or cast to int8)" if listed == "128" else ""
    return (
        f"uint8 subtraction that wraps: they subtract {listed} in uint8{or_cast}, so any darker "
        "pixel comes out bright. They should cast to float first"
    )


def _subtracted_means(pixels: Array, values: Array) -> Array | None:
    """For each channel. Their lowest value comes from the pixel that equals it."""
    is_lowest = values == values.min(axis=0, initial=255)
    means: Array = np.where(is_lowest, pixels, 255).min(axis=0, initial=255)
    return means if fit([((pixels - means) % 256, values)], exact=False) else None
