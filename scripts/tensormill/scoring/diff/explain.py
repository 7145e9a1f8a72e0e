"""Searching for the recipe that reproduces their files. Nothing is claimed that was not run."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensormill.pictures.limits import UnusableImageError
from tensormill.recipes.changes import changed
from tensormill.recipes.check import TensorKind, check
from tensormill.recipes.steps import Aipp, Cast, Layout, Pad, Recipe, RecipeError, Step
from tensormill.recipes.steps.base import ValueStep
from tensormill.recipes.values import ValueMap
from tensormill.scoring.diff.probes import DTYPES, Probe, Reading, correlation, fit, readings
from tensormill.scoring.diff.suspects import (
    Suspect,
    geometries,
    resamplers,
    same_within,
    spellings,
    value_cause,
)

_GLANCE = (slice(None, None, 7), slice(None, None, 7))  # enough pixels to rule a suspect out
_EXACT = 0.9999  # as a correlation; only a reason to try
_NEAREST_MISSES = 32
_MOST_SEARCHES = 4
_MOST_SPELLINGS = 4
_MOST_LEVELS = 0.4


@dataclass(frozen=True)
class Explanation:
    causes: list[str]
    changes: dict[str, Any]
    recipe: Recipe
    gap: float  # the largest between its values and theirs; 0 where the bytes are equal


def explain(
    recipe: Recipe, probes: Sequence[Probe], others: Sequence[Probe], with_originals: bool
) -> Explanation | None:
    """Search on `probes`, whose first is tried on every suspect, then confirm on `others`.

    A rounding rule shows on few image sizes, so a file that disagrees joins a new search.
    """
    recipe = tuple(step for step in recipe if not isinstance(step, Aipp))
    for _ in range(_MOST_SEARCHES):
        tried = _candidates(recipe, probes) if with_originals else [()]
        found = next(filter(None, (_try(recipe, suspects, probes) for suspects in tried)), None)
        if found is None:
            return None
        for other in others:
            if (gap := _largest_gap(found.recipe, [other])) is None:
                probes = [*probes, other]
                break
            found = replace(found, gap=max(found.gap, gap))
        else:
            return found
    return None


def _candidates(recipe: Recipe, probes: Sequence[Probe]) -> Iterator[tuple[Suspect, ...]]:
    """Another filter changes pixels only a little, so filters are tried on the nearest misses."""
    rotated = any({"exif", "rotated"} & set(one.sample.notes.split(",")) for one in probes)
    for sizing in _sizings(check(recipe), probes[0]):
        if (sized := _try_changes(recipe, sizing)) is None:
            continue
        yield sizing
        yield from ((*sizing, resampler) for resampler in resamplers(sized))
        likeness = {}
        moved = [(*sizing, *suspects) for suspects in geometries(sized, rotated)]
        for place, suspects in enumerate(moved):
            likeness[place] = _likeness(recipe, suspects, probes[0])
            if likeness[place] > _EXACT:
                yield suspects
        for place in sorted(sorted(likeness, key=lambda place: -likeness[place])[:_NEAREST_MISSES]):
            yield from ((*moved[place], resampler) for resampler in resamplers(sized))


def _likeness(recipe: Recipe, suspects: Sequence[Suspect], probe: Probe) -> float:
    if (geometry := _try_changes(recipe, suspects)) is None:
        return 0
    try:
        pixels = probe.made_by(_pixels_only(geometry))
    except UnusableImageError:
        return 0
    every = (reading.values(probe.theirs, pixels.shape) for reading in readings(check(recipe)))
    found = (
        correlation(pixels[_GLANCE], values[_GLANCE]) for values in every if values is not None
    )
    return max(found, default=0)


def _sizings(ours: TensorKind, probe: Probe) -> Iterator[tuple[Suspect, ...]]:
    """Our own size if their byte count allows it, else the squares that it does."""
    counts = [len(probe.theirs) / (ours.channels * np.dtype(name).itemsize) for name in DTYPES]
    if math.prod(probe.size) in counts:
        yield ()
    for side in (math.sqrt(count) for count in counts):
        if side.is_integer() and side and (side, side) != probe.size and ours.size:
            cause = f"another size: theirs is {side:.0f}x{side:.0f}"
            yield (Suspect(cause, {"size": (int(side), int(side))}),)


def _merged(suspects: Sequence[Suspect]) -> dict[str, Any]:
    return {key: value for one in suspects for key, value in one.changes.items()}


def _try_changes(recipe: Recipe, suspects: Sequence[Suspect]) -> Recipe | None:
    try:
        made = changed(recipe, _merged(suspects))
        check(made)
    except RecipeError:
        return None
    return made


def _pixels_only(recipe: Recipe) -> Recipe:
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


def _try(
    recipe: Recipe, suspects: Sequence[Suspect], probes: Sequence[Probe]
) -> Explanation | None:
    geometry = _try_changes(recipe, suspects)
    if geometry is None:
        return None
    pixels_only = _pixels_only(geometry)
    try:
        first = probes[0].made_by(pixels_only)
        for reading in readings(check(recipe)):
            values = reading.values(probes[0].theirs, first.shape)
            if values is None or not fit([(first[_GLANCE], values[_GLANCE])]):
                continue
            theirs = _fit_all(pixels_only, reading, probes)
            if theirs and (found := _reproduce(recipe, suspects, reading, theirs, probes)):
                return found
    except UnusableImageError:
        pass
    return None


def _fit_all(pixels_only: Recipe, reading: Reading, probes: Sequence[Probe]) -> ValueMap | None:
    pairs = []
    for probe in probes:
        pixels = probe.made_by(pixels_only)
        probe.forget()
        if (values := reading.values(probe.theirs, pixels.shape)) is None:
            return None
        pairs.append((pixels[_GLANCE].copy(), values[_GLANCE]))
        if not fit(pairs):
            return None
    return fit(pairs)


def _reproduce(
    recipe: Recipe,
    suspects: Sequence[Suspect],
    reading: Reading,
    theirs: ValueMap,
    probes: Sequence[Probe],
) -> Explanation | None:
    kind, ours, levels = check(recipe), ValueMap.of(recipe), same_within(reading.dtype)
    causes, changes = [one.cause for one in suspects], _merged(suspects)
    for suspect in _format_suspects(kind, reading):
        causes.append(suspect.cause)
        changes |= suspect.changes
    in_their_order = theirs.reversed() if reading.swapped else theirs
    options: list[dict[str, Any]] = [{}] if in_their_order.is_near(ours, levels) else []
    options = options or list(spellings(in_their_order, levels))[:_MOST_SPELLINGS]
    found = []
    for values in options:
        made = _try_changes(recipe, [Suspect("", changes | values)])
        gap = _largest_gap(made, probes) if made else None
        if made is None or gap is None:
            continue
        # Constants that were swapped along with the channels are no second cause.
        explained = not values or (reading.swapped and theirs.is_near(ours, levels))
        more = [] if explained else [value_cause(ours, in_their_order, values, levels)]
        found.append(Explanation(causes + more, changes | values, made, gap))
        if gap == 0:
            break
    # Fewer digits are likelier to be what they typed, unless more give their very bytes.
    return min(found, key=lambda one: one.gap > 0, default=None)


def _format_suspects(ours: TensorKind, reading: Reading) -> Iterator[Suspect]:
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


def _largest_gap(recipe: Recipe, probes: Sequence[Probe]) -> float | None:
    """Over every value of every probe; None if it is more than rounding."""
    kind, most = check(recipe), _MOST_LEVELS * ValueMap.of(recipe).gain
    largest = 0.0
    for probe in probes:
        try:
            made = probe.made_by(recipe)
        except UnusableImageError:
            return None
        values = Reading(kind.dtype, kind.order, swapped=False).values(probe.theirs, made.shape)
        probe.forget()
        if values is None:
            return None
        gaps = np.abs(made.astype(np.float64) - values).max(axis=0).max(axis=0)
        if not np.all(gaps <= most):
            return None
        largest = max(largest, float(gaps.max()))
    return largest
