"""Which axes of an output run along a text's tokens or a clip's time, and so hold padding.

Shapes decide where they can. They cannot if a hidden size equals the length, or if an output is one
row. The values then decide: along the right axis, they change where each sample's padding starts.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array, Frame
from tensormill.scoring.heads.base import Head
from tensormill.scoring.real_positions import Extent
from tensormill.scoring.settling.axes import channel_axis
from tensormill.scoring.signature import OutputSignature, sides_text

BYTES_TO_JUDGE = 64 * 10**6  # of a run's outputs
_FOR_EACH_TOKEN = re.compile(r"(?i)(?<![a-z])(start|end)(?![a-z])")  # in an output's name
_MIN_SIDE = 8  # to judge by the values
_CLEAR_CORRELATION = 0.5
_STANDARD_ERRORS = 4.5
_MIN_ORDERS = 1000  # in which a sample's positions could lie, for one order to be no accident


class Sighting(NamedTuple):
    """One output of one sample."""

    extent: Extent
    versions: Sequence[Array]  # of one shape: a run's values, and perhaps its reference's

    @property
    def shape(self) -> tuple[int, ...]:
        return self.versions[0].shape


@dataclass(frozen=True)
class SequenceAxes:
    axes: tuple[int, ...] = ()  # counted from the end
    width: int = 0  # for an output with no shape: how many values it has at each position
    assumption: str | None = None

    def cut(self, values: Array, extent: Extent | None) -> Array:
        """Without the padding."""
        if extent and self._fits(values):
            values = self.shaped(values)
            for axis in self.axes:
                values = values.compress(extent.along(values.shape[axis]), axis)
        return values

    def cleared(self, values: Array, extent: Extent | None) -> Array:
        """With zeros for the padding."""
        if not (extent and self._fits(values)):
            return values
        cleared = self.shaped(values).copy()
        for axis in self.axes:
            np.moveaxis(cleared, axis, 0)[~extent.along(cleared.shape[axis])] = 0
        return cleared.reshape(values.shape)

    def _fits(self, values: Array) -> bool:
        if self.width:
            return values.size % self.width == 0
        return bool(self.axes) and values.ndim >= -min(self.axes)

    def shaped(self, values: Array) -> Array:
        if not self.width:
            return values
        return values.reshape((-1, self.width) if self.axes == (-2,) else (self.width, -1))


def find_axes(
    output: OutputSignature, sightings: Sequence[Sighting], head: Head, frame: Frame
) -> SequenceAxes:
    """`sightings` are spread through a run. Of `output`, only the name and these axes count."""
    sightings = _alike(sightings)
    if not sightings:
        return SequenceAxes()
    shape = sightings[0].shape
    if output.sequence_axes is not None:
        return _stated(output, shape)
    axes = [axis for axis in range(-len(shape), 0) if any(s.shape[axis] > 1 for s in sightings)]
    spanning = [
        axis for axis in axes if all(seen.extent.fits(seen.shape[axis]) for seen in sightings)
    ]
    if _is_cut(sightings, axes, spanning):
        return SequenceAxes()
    is_audio = sightings[0].extent.is_audio
    if head.has_positions:
        channels = channel_axis(shape, head, frame)
        choices = spanning + axes if is_audio else spanning
        return SequenceAxes(tuple(axis for axis in choices if axis != channels)[:1])
    if len(axes) > 1:
        found = _of_table(sightings, axes, spanning)
    elif head.knows_shapes:  # class scores, or an embedding
        return SequenceAxes()
    else:
        found = _of_row(output.name, sightings, spanning)
    may_hold_padding = bool(spanning or (len(shape) == 1 and _widths(sightings)))
    if not (found.axes or may_hold_padding):
        return found
    return SequenceAxes(found.axes, found.width, _assumption(output.name, sightings[0], found))


def axes_of_real_tokens(sightings: Sequence[Sighting]) -> list[int]:
    """Those that a device has cut to each text's own length."""
    sightings = _alike(sightings)
    axes = range(-len(sightings[0].shape), 0) if sightings else range(0)
    return [axis for axis in axes if all(s.shape[axis] == s.extent.real for s in sightings)]


def _alike(sightings: Sequence[Sighting]) -> list[Sighting]:
    """A padded one first, and the others that have as many axes. Empty if none is padded."""
    ordered = sorted(sightings, key=lambda seen: not seen.extent.is_padded)
    ordered = [seen for seen in ordered if seen.versions[0].size]
    if not ordered or not ordered[0].extent.is_padded:
        return []
    return [seen for seen in ordered if len(seen.shape) == len(ordered[0].shape)]


def _stated(output: OutputSignature, shape: tuple[int, ...]) -> SequenceAxes:
    axes = output.sequence_axes or ()
    if any(not -len(shape) <= axis < len(shape) for axis in axes):
        raise UserError(
            f"the output {output.name} is {sides_text(shape)}, which lacks an axis of its "
            "`sequence_axes`. Correct those in `signature`, or give its `shape` too."
        )
    return SequenceAxes(tuple(sorted({axis % len(shape) - len(shape) for axis in axes})))


def _is_cut(sightings: Sequence[Sighting], axes: Sequence[int], spanning: Sequence[int]) -> bool:
    """Whether the output has only the real positions already."""
    first = sightings[0]
    if not first.extent.is_audio:
        lengths_vary = len({seen.extent.real for seen in sightings}) > 1
        has_real_axis = not set(axes_of_real_tokens(sightings)).isdisjoint(axes)
        return has_real_axis and (lengths_vary or set(spanning) <= {-1})
    forms = {(seen.extent.padded, seen.shape) for seen in sightings}
    if len(forms) > len({padded for padded, _ in forms}):
        return True
    return not spanning and any(
        all(seen.extent.unpadded().fits(seen.shape[axis]) for seen in sightings) for axis in axes
    )


def _of_table(
    sightings: Sequence[Sighting], axes: Sequence[int], spanning: Sequence[int]
) -> SequenceAxes:
    is_audio = sightings[0].extent.is_audio
    if len(spanning) == 1 and not is_audio:
        return SequenceAxes(tuple(spanning))
    candidates = axes if is_audio else spanning  # a clip's frames may have a step of their own
    shown = [axis for axis in candidates if _shows_padding(sightings, SequenceAxes((axis,)))]
    shape = sightings[0].shape
    if {-2, -1} <= set(spanning) and shape[-2] == shape[-1]:
        signs_of_attention = [len(axes) > 2, -1 in shown, _has_shares(sightings[0])]
        if sum(signs_of_attention) >= 2:
            return SequenceAxes((-2, -1))
    return SequenceAxes(tuple(shown or spanning[:1]))


def _of_row(name: str, sightings: Sequence[Sighting], spanning: Sequence[int]) -> SequenceAxes:
    """Pooled outputs and class scores are rows too, so cutting one needs evidence."""
    extent, versions = sightings[0]
    if spanning:
        row = SequenceAxes(tuple(spanning))
        is_wave = extent.is_audio and extent.rate and versions[0].size == extent.padded
        if is_wave or _FOR_EACH_TOKEN.search(name) or _shows_padding(sightings, row):
            return row
    if versions[0].ndim == 1:  # perhaps a raw file
        for width in _widths(sightings):
            for axis in (-2, -1):
                table = SequenceAxes((axis,), width)
                if _shows_padding(sightings, table):
                    return table
    return SequenceAxes()


def _widths(sightings: Sequence[Sighting]) -> list[int]:
    """How many values an output with no shape may have at each position."""
    extent, versions = sightings[0]
    size = versions[0].size
    widths = [size // side for side in extent.usual_sides() if side < size and size % side == 0]
    return [
        width
        for width in widths
        if all(seen.shape[0] % width == 0 for seen in sightings)
        and all(seen.extent.fits(seen.shape[0] // width) for seen in sightings)
    ]


def _has_shares(seen: Sighting) -> bool:
    """Whether each real position's row sums to 1, as attention's does."""
    for values in seen.versions:
        rows = SequenceAxes((-2,)).cut(values, seen.extent).astype(np.float32)
        with np.errstate(all="ignore"):
            if (rows >= 0).all() and np.allclose(rows.sum(axis=-1), 1, atol=0.02):
                return True
    return False


def _assumption(name: str, seen: Sighting, found: SequenceAxes) -> str:
    shape = found.shaped(seen.versions[0]).shape
    positions = "time" if seen.extent.is_audio else "tokens"
    keys = "`shape` and `sequence_axes`" if len(seen.shape) == 1 else "`sequence_axes`"
    finding = f"no axis of {positions}, so all of it is compared"
    if found.axes:
        numbers = " and ".join(str(len(shape) + axis) for axis in found.axes)
        noun = "axes" if len(found.axes) > 1 else "axis"
        finding = f"its {positions} on {noun} {numbers}, and the padding there is not compared"
    return (
        f"the output {name}, of {sides_text(shape)}, has {finding}. "
        f"If that is wrong, give its {keys} in `signature`"
    )


# What the values show.


def _shows_padding(sightings: Sequence[Sighting], reading: SequenceAxes) -> bool:
    [axis] = reading.axes
    masks = []
    features = []  # for each sample: a row for each feature, and a column for each position
    for extent, versions in sightings:
        tables = [np.moveaxis(reading.shaped(values), axis, 0) for values in versions]
        if len(tables[0]) >= _MIN_SIDE:
            masks.append(extent.along(len(tables[0])))
            features.append(np.array(list(_features(tables))))
    if not masks:
        return False
    for index in range(len(features[0])):
        rows = [of_sample[index] for of_sample in features]
        if _mostly_separates(rows, masks) or _follows_masks(rows, masks):
            return True
    return False


def _features(tables: Sequence[Array]) -> Iterator[Array]:
    """Numbers for each position, in which padding tends to stand out."""
    finite = []
    for table in tables:
        table = table.reshape(len(table), -1).astype(np.float64)
        is_finite = np.isfinite(table)
        yield (~is_finite).any(axis=1).astype(np.float64)
        table = np.where(is_finite, table, 0)
        finite.append(table)
        yield np.abs(table).mean(axis=1)
        steps = np.abs(np.diff(table, axis=0)).mean(axis=1)  # one padded position is like the next
        yield np.minimum(np.append(steps, np.inf), np.append(np.inf, steps))
    if len(finite) == 2:
        yield np.abs(finite[0] - finite[1]).mean(axis=1)


def _mostly_separates(rows: Sequence[Array], masks: Sequence[Array]) -> bool:
    """Whether in most samples a wide gap lies between the real positions and the others."""
    verdicts = []
    for row, mask in zip(rows, masks, strict=True):
        fewer = int(min(mask.sum(), (~mask).sum()))
        if fewer >= 2 and math.comb(len(mask), min(fewer, _MIN_SIDE)) >= _MIN_ORDERS:
            real, padding = row[mask], row[~mask]
            gap = max(real.min() - padding.max(), padding.min() - real.max())
            verdicts.append(gap > 2 * min(np.ptp(real), np.ptp(padding)))
    return bool(verdicts) and float(np.mean(verdicts)) >= 0.75


def _follows_masks(rows: Sequence[Array], masks: Sequence[Array]) -> bool:
    """Whether a position's value depends on its being padding, beyond what its place explains."""
    alike = [index for index, mask in enumerate(masks) if len(mask) == len(masks[0])]
    values = np.array([rows[index] for index in alike])
    is_real = np.array([masks[index] for index in alike])
    # The samples share one pattern of lengths, so only the places count as independent.
    is_mixed = is_real.any(axis=0) & ~is_real.all(axis=0)
    places = int(is_mixed.sum())
    if places <= 3 or not values.any():
        return False
    floor = 1e-3 * np.median(values[values > 0])
    ours, theirs = _centred(np.log(values + floor)), _centred(is_real.astype(np.float64))
    ours, theirs = ours[:, is_mixed].ravel(), theirs[:, is_mixed].ravel()
    lengths = float(np.linalg.norm(ours) * np.linalg.norm(theirs))
    correlation = min(abs(float(ours @ theirs)) / lengths, 0.999) if lengths > 1e-9 else 0
    is_significant = math.atanh(correlation) * math.sqrt(places - 3) > _STANDARD_ERRORS
    return correlation > _CLEAR_CORRELATION and is_significant


def _centred(table: Array) -> Array:
    centred: Array = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    return centred
