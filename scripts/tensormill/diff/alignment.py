"""Which of our pictures each of their files shows, and which way round.

No recipe flips or mixes up samples. So these faults are found by likeness and undone, and the
search for a recipe then runs on what is left.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.diff.probes import ByteFormat, Pair, dtype_of, has_exif_rotation
from tensormill.exports.result import Sample
from tensormill.images.pixel_view import PixelView
from tensormill.recipes.steps.state import Order

_SIDE = 32  # of a thumbnail
# Distances are 1 minus the correlation of two thumbnails. Unrelated photos are about 1 apart.
_EQUAL = 1e-6
_SAME_PICTURE = 0.05
_ALIKE = 0.2
_UNRELATED = 0.6
_BLANK = 1
_CLEARLY_NEARER = 4  # times
_PAIRS_FOR_THE_LAYOUT = 12
Thumbnail = NDArray[np.float64]


class Turn(NamedTuple):
    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False

    @property
    def flipped_axes(self) -> tuple[int, ...]:
        is_flipped = (self.upside_down, self.mirrored)
        return tuple(axis for axis in (0, 1) if is_flipped[axis])


_TURNS = sorted((Turn(*flags) for flags in product((False, True), repeat=3)), key=sum)
_UNTURNED = Turn()
_CAUSES = {  # by the fields of `Turn`
    "transposed": "width and height transposed: their rows are our columns",
    "mirrored": "a flip: theirs is mirrored left to right",
    "upside_down": "a flip: theirs is upside down",
}
Distances = dict[Turn, float]  # between our picture and theirs, once that turn is undone


class Alignment:
    def __init__(self, ours: PixelView, pairs: Sequence[Pair]) -> None:
        self._ours = ours
        self._pairs = pairs
        other_order: Order = "hwc" if ours.kind.order == "chw" else "chw"
        self._orders = [ours.kind.order, other_order]
        self._order = min(self._orders, key=self._distance_in_order)
        self._found = [(pair, self._distances(pair, self._order)) for pair in pairs]

    def turns(self, *, trust_exif: bool) -> tuple[Turn, ...]:
        """For each pair. A turn must show clearly in one file before it is seen in any.

        EXIF data turns pictures too, so such images are left out unless `trust_exif`.
        """
        clear = {_UNTURNED}
        for pair, distances in self._found:
            best = min(_TURNS, key=distances.__getitem__)
            unturned = distances[_UNTURNED]
            is_nearer = distances[best] < min(_ALIKE, unturned / _CLEARLY_NEARER)
            is_trusted = trust_exif or not has_exif_rotation(pair.sample)
            if is_nearer and unturned > _EQUAL and is_trusted:
                clear.add(best)
        choices = [turn for turn in _TURNS if turn in clear]  # the simplest wins a tie
        return tuple(min(choices, key=distances.__getitem__) for _, distances in self._found)

    def undone(self, turns: Sequence[Turn]) -> list[Pair]:
        return [
            pair._replace(read=partial(self._undone, pair, turn)) if any(turn) else pair
            for pair, turn in zip(self._pairs, turns, strict=True)
        ]

    def flipped_first(self, turns: Sequence[Turn]) -> list[Pair]:
        """Flipping before a crop, and not after it, moves the picture by a pixel at some sizes."""
        return [
            pair._replace(flipped_first=turn.flipped_axes)
            for pair, turn in zip(self._pairs, turns, strict=True)
        ]

    def unrelated(self) -> list[Sample]:
        """Those whose file holds a picture that is nothing like ours."""
        return [
            pair.sample
            for pair, distances in self._found
            if distances[_UNTURNED] > _UNRELATED and distances[_UNTURNED] != _BLANK
        ]

    def true_samples(self) -> dict[int, Sample]:
        """By the index of a pair that is unlike its own sample: the one that it shows, if any."""
        # A row for each way to read each such file.
        pair_indexes, thumbnails, limits = [], [], []
        for index, (pair, distances) in enumerate(self._found):
            own_distance = min(distances.values())
            if own_distance <= _SAME_PICTURE:
                continue
            for order in self._orders:
                values = self._values(pair, pair.read(), order, _UNTURNED)
                if values is not None:
                    pair_indexes.append(index)
                    thumbnails.append(_thumbnail(values))
                    limits.append(min(_SAME_PICTURE, own_distance / _CLEARLY_NEARER))
        if not pair_indexes:
            return {}
        by_row = self._nearest_samples(np.stack(thumbnails), np.array(limits))
        shown = {pair_indexes[row]: by_row[row] for row in sorted(by_row)}
        return {
            index: sample for index, sample in shown.items() if sample != self._pairs[index].sample
        }

    def _nearest_samples(self, thumbnails: Thumbnail, limits: NDArray[Any]) -> dict[int, Sample]:
        """By the row of each thumbnail to which a sample is nearer than that row's limit."""
        samples = self._ours.export.samples
        nearest: dict[int, Sample] = {}
        progress = Progress("looking for their pictures among ours", "files", len(samples))
        for sample in progress.counting(samples):
            distances = 1 - thumbnails @ _thumbnail(self._ours.channels_last(sample))
            for row in np.flatnonzero(distances < limits).tolist():
                nearest[row] = sample
            limits = np.minimum(limits, distances)
        return nearest

    def _distance_in_order(self, order: Order) -> float:
        pairs = self._pairs[:_PAIRS_FOR_THE_LAYOUT]
        return sum(min(self._distances(pair, order).values()) for pair in pairs)

    def _distances(self, pair: Pair, order: Order) -> Distances:
        own = _thumbnail(self._ours.channels_last(pair.sample))
        data = pair.read()
        distances: Distances = dict.fromkeys(_TURNS, _BLANK)
        for turn in _TURNS:
            values = self._values(pair, data, order, turn)
            if values is not None:
                distances[turn] = round(1 - float(own @ _thumbnail(values)), 9)
        return distances

    def _values(self, pair: Pair, data: bytes, order: Order, turn: Turn) -> NDArray[Any] | None:
        """Height x width x channels, with the turn undone."""
        height, width = self._ours.size(pair.sample)
        channels = self._ours.kind.channels
        shape = (width, height, channels) if turn.transposed else (height, width, channels)
        dtype = dtype_of(data, math.prod(shape), self._ours.kind.dtype)
        values = ByteFormat(dtype, order, swapped=False).values(data, shape) if dtype else None
        if values is None:
            return None
        if turn.transposed:
            values = values.swapaxes(0, 1)
        return np.flip(values, turn.flipped_axes)

    def _undone(self, pair: Pair, turn: Turn) -> bytes:
        data = pair.read()
        values = self._values(pair, data, self._order, turn)
        if values is None:
            return data
        if self._order == "chw":
            values = values.transpose(2, 0, 1)
        return values.tobytes()


def turn_lines(pairs: Sequence[Pair], turns: Sequence[Turn]) -> list[str]:
    lines = []
    for kind, cause in _CAUSES.items():
        turned = [pair for pair, turn in zip(pairs, turns, strict=True) if getattr(turn, kind)]
        if not turned:
            continue
        line = f"cause: {cause} in {len(turned):,} of the {counted(len(pairs), 'file')} tried"
        if len(turned) < len(pairs):
            line += f", such as {turned[0].sample.stem}"
        lines.append(line)
    return lines


def _thumbnail(values: NDArray[Any]) -> Thumbnail:
    """Grey, flat and of length 1, so that it is the same for any scale and order of channels."""
    rows, columns = (np.linspace(0, side - 1, 2 * _SIDE).astype(int) for side in values.shape[:2])
    with np.errstate(all="ignore"):
        points = values[rows][:, columns].astype(np.float64)
        sums = points[::2, ::2] + points[1::2, ::2] + points[::2, 1::2] + points[1::2, 1::2]
        planes = sums.reshape(_SIDE**2, -1)
        planes -= planes[0].copy()  # so that a blank plane is exactly 0
        planes -= planes.mean(axis=0)
        grey = np.nan_to_num(planes / np.linalg.norm(planes, axis=0)).sum(axis=1)
        thumbnail: Thumbnail = np.nan_to_num(grey / np.linalg.norm(grey))
    return thumbnail
