"""Recognising a mean that was subtracted in uint8, where 100 - 124 is 232."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.diff.explain import shrinks
from tensormill.diff.probes import Probe, Reading, fit, pixels_only, readings
from tensormill.diff.suspects import Suspect, format_suspects, resamplers, with_suspects
from tensormill.image_io.limits import UnusableImageError
from tensormill.recipes.check import check
from tensormill.recipes.steps import Recipe, flow_yaml

_SOME_PIXELS = (slice(None, None, 3), slice(None, None, 3))


def wrap_causes(recipe: Recipe, probes: Sequence[Probe], with_originals: bool) -> list[str]:
    """That cause with any others that come with it, or none. No recipe can reproduce it."""
    filters = resamplers(recipe, shrinks(recipe, probes), exact=True) if with_originals else ()
    for suspects in [[], *([one] for one in filters)]:
        if (geometry := with_suspects(recipe, suspects)) is None:
            continue
        for reading in readings(check(recipe)):
            with suppress(UnusableImageError):
                if found := _try(pixels_only(geometry), reading, probes):
                    every = [*suspects, *format_suspects(check(recipe), reading), found]
                    return [one.cause for one in every]
    return []


def _try(plain: Recipe, reading: Reading, probes: Sequence[Probe]) -> Suspect | None:
    seen = []
    for probe in probes:
        made = probe.made_by(plain)
        if (theirs := reading.values(probe.theirs, made.shape)) is None:
            return None
        real = ~np.isnan(made[_SOME_PIXELS][..., 0])
        seen.append((made[_SOME_PIXELS][real].astype(float), theirs[_SOME_PIXELS][real]))
        if len(seen) == 1 and _subtracted(*seen[0]) is None:
            return None
        probe.forget()
    pixels, values = (np.concatenate(side) for side in zip(*seen, strict=True))
    means = _subtracted(pixels, values)
    if means is None or not np.any(pixels < means):
        return None
    whole = [round(one) for one in means.tolist()[:: -1 if reading.swapped else 1]]
    listed = flow_yaml(whole if len(set(whole)) > 1 else whole[0])
    or_cast = " (or cast to int8)" * (listed == "128")
    return Suspect(
        f"uint8 subtraction that wraps: they subtract {listed} in uint8{or_cast}, so any darker "
        "pixel comes out bright. They should cast to float first",
        {},
    )


def _subtracted(pixels: NDArray[Any], values: NDArray[Any]) -> NDArray[Any] | None:
    """For each channel. Their lowest value comes from the pixel that equals it."""
    means = np.where(values == values.min(axis=0, initial=255), pixels, 255).min(
        axis=0, initial=255
    )
    return means if fit([((pixels - means) % 256, values)], exact=False) else None
