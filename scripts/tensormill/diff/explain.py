"""Searching for the recipe that reproduces their files. Nothing is claimed that was not run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensormill.diff.probes import (
    DTYPES,
    GLANCE,
    NEAR_LEVELS,
    Probe,
    Reading,
    correlation,
    fit,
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
from tensormill.image_io.limits import UnusableImageError
from tensormill.recipes.check import TensorKind, check
from tensormill.recipes.steps import Recipe, Resize, find
from tensormill.recipes.values import ValueMap

_EXACT, _NEAR = 0.9999, 0.999  # as correlations; only reasons to try
_NEAREST_MISSES, _FEWER_MISSES = 32, 6
_MOST_SEARCHES = 4
_MOST_SPELLINGS = 4
_MOST_LEVELS = 0.4
_FAR_LEVELS, _FAR_SHARE = 2.5, 0.01  # resizers that clip at different points disagree at edges


@dataclass(frozen=True)
class Explanation:
    suspects: list[Suspect]  # one with no `cause` follows from the others
    recipe: Recipe
    exact: bool  # whether its pixels are theirs, or only near them
    gap: float  # the largest: in values if it is exact, else in grey levels


def explain(
    recipe: Recipe, probes: Sequence[Probe], others: Sequence[Probe], with_originals: bool
) -> Explanation | None:
    """Search on `probes`, whose first is tried on every suspect, then confirm on `others`."""
    if (data := probes[0].theirs)[8:] == data[:-8]:  # one value all over, which shows no picture
        return None
    found = (_Search(recipe, probes, exact).run(others, with_originals) for exact in (True, False))
    return next(filter(None, found), None)


def likeness(recipe: Recipe | None, probe: Probe) -> float:
    """The correlation of its pixels with their file, however that is stored."""
    if recipe is None:
        return 0
    try:
        pixels = probe.made_by(pixels_only(recipe))
    except UnusableImageError:
        return 0
    every = (reading.values(probe.theirs, pixels.shape) for reading in readings(check(recipe)))
    found = (correlation(pixels[GLANCE], one[GLANCE]) for one in every if one is not None)
    return max(found, default=0)


def shrinks(recipe: Recipe, probes: Sequence[Probe]) -> bool:
    sizes = [one.source_size for one in probes]
    steps = find(recipe, Resize)[:1]
    return any(np.less(step.new_size(size), size).any() for step in steps for size in sizes)


class _Search:
    def __init__(self, recipe: Recipe, probes: Sequence[Probe], exact: bool) -> None:
        self._recipe, self._probes, self._exact = recipe, list(probes), exact
        self._kind = check(recipe)

    def run(self, others: Sequence[Probe], with_originals: bool) -> Explanation | None:
        """A rounding rule shows on few image sizes, so a file that disagrees joins a new search."""
        for _ in range(_MOST_SEARCHES):
            tried = self._candidates() if with_originals else [()]
            if (found := next(filter(None, map(self._try, tried)), None)) is None:
                return None
            for other in others:
                if (gap := self._largest_gap(found.recipe, [other])) is None:
                    self._probes.append(other)
                    break
                found = replace(found, gap=max(found.gap, gap))
            else:
                return found
        return None

    def _candidates(self) -> Iterator[tuple[Suspect, ...]]:
        """A filter changes pixels only a little, so others are tried on the nearest misses."""
        rotated = any({"exif", "rotated"} & {*one.sample.notes.split(",")} for one in self._probes)
        for sizing in _sizings(self._kind, self._probes[0]):
            if (sized := with_suspects(self._recipe, sizing)) is None:
                continue
            filters = list(resamplers(sized, shrinks(sized, self._probes), self._exact))
            yield sizing
            yield from ((*sizing, resampler) for resampler in filters)
            alike = {}
            moved = [(*sizing, *suspects) for suspects in geometries(sized, rotated)]
            for place, suspects in enumerate(moved):
                alike[place] = likeness(with_suspects(self._recipe, suspects), self._probes[0])
                if alike[place] > (_EXACT if self._exact else _NEAR):
                    yield suspects
            nearest = sorted(alike, key=lambda place: -alike[place])
            for place in sorted(nearest[: _NEAREST_MISSES if self._exact else _FEWER_MISSES]):
                yield from ((*moved[place], resampler) for resampler in filters)

    def _try(self, suspects: Sequence[Suspect]) -> Explanation | None:
        if (geometry := with_suspects(self._recipe, suspects)) is None:
            return None
        plain = pixels_only(geometry)
        try:
            first = self._probes[0].made_by(plain)
            for reading in readings(self._kind):
                values = reading.values(self._probes[0].theirs, first.shape)
                if values is None or not fit([(first[GLANCE], values[GLANCE])], self._exact):
                    continue
                theirs = self._fit_all(plain, reading)
                if theirs and (found := self._reproduce(suspects, reading, theirs)):
                    return found
        except UnusableImageError:
            pass
        return None

    def _fit_all(self, plain: Recipe, reading: Reading) -> ValueMap | None:
        pairs = []
        for probe in self._probes:
            pixels = probe.made_by(plain)
            probe.forget()
            if (values := reading.values(probe.theirs, pixels.shape)) is None:
                return None
            pairs.append((pixels[GLANCE].copy(), values[GLANCE]))
            if not fit(pairs, self._exact):
                return None
        return fit(pairs, self._exact)

    def _reproduce(
        self, suspects: Sequence[Suspect], reading: Reading, theirs: ValueMap
    ) -> Explanation | None:
        ours = ValueMap.of(self._recipe)
        levels = same_within(reading.dtype) if self._exact else NEAR_LEVELS
        suspects = [*suspects, *format_suspects(self._kind, reading)]
        in_their_order = theirs.reversed() if reading.swapped else theirs
        options: list[dict[str, Any]] = [{}] if in_their_order.is_near(ours, levels) else []
        options = options or list(spellings(in_their_order, levels))[:_MOST_SPELLINGS]
        found = []
        for values in options:
            # Constants that were swapped along with the channels are no second cause.
            explained = not values or (reading.swapped and theirs.is_near(ours, levels))
            cause = "" if explained else value_cause(ours, in_their_order, values, levels)
            made = with_suspects(self._recipe, every := [*suspects, Suspect(cause, values)])
            gap = self._largest_gap(made, self._probes) if made else None
            if made is None or gap is None:
                continue
            found.append(Explanation(every, made, self._exact, gap))
            if gap == 0 or not self._exact:
                break
        # Fewer digits are likelier to be what they typed, unless more give their very bytes.
        return min(found, key=lambda one: one.gap > 0, default=None)

    def _largest_gap(self, recipe: Recipe, probes: Sequence[Probe]) -> float | None:
        """Over every value of every probe; None if it is more than rounding."""
        kind, scale, largest = check(recipe), ValueMap.of(recipe), 0.0
        ends = np.sort([scale.bias, scale.bias + 255 * scale.gain], axis=0)
        reading = Reading(kind.dtype, kind.order, swapped=False)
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
                made, values = made.clip(*ends), values.clip(*ends)
            levels = (gaps := np.abs(made.astype(np.float64) - values)) / np.abs(scale.gain)
            if self._exact:
                is_close = levels.max() <= _MOST_LEVELS
            else:
                is_far = np.mean(levels > _FAR_LEVELS) > _FAR_SHARE
                is_close = levels.mean() <= NEAR_LEVELS and not is_far
            if not is_close:
                return None
            largest = max(largest, float((gaps if self._exact else levels).max()))
        return largest


def _sizings(ours: TensorKind, probe: Probe) -> Iterator[tuple[Suspect, ...]]:
    """The sizes that their byte count allows: ours, either way round, and squares."""
    counts = [len(probe.theirs) / (ours.channels * np.dtype(name).itemsize) for name in DTYPES]
    height, width = probe.size
    if height * width in counts:
        yield ()
    if height * width in counts and height != width and ours.size:
        cause = f"width and height transposed: theirs is {width} high and {height} wide"
        yield (Suspect(f"{cause}, ours {height} and {width}", {"size": (width, height)}),)
    for side in (math.sqrt(count) for count in counts):
        if side.is_integer() and side and (side, side) != probe.size and ours.size:
            cause = f"another size: theirs is {side:.0f}x{side:.0f}"
            yield (Suspect(cause, {"size": (int(side), int(side))}),)
