"""Which of our pictures each of their files shows, and which way round.

No recipe flips or mixes up samples. So these faults are found by likeness and undone, and the
search for a recipe then runs on what is left.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.diff.probes import Pair, Reading, dtype_of
from tensormill.exports.result import Sample
from tensormill.recipes.steps.state import Order
from tensormill.scoring.image_export import ImageExport

_SIDE = 32  # of a thumbnail
# Distances are 1 minus the correlation of two thumbnails. Unrelated photos are about 1 apart.
_ALIKE, _SAME_PICTURE, _UNRELATED, _EQUAL = 0.2, 0.05, 0.6, 1e-6
_CLEARLY_NEARER = 4  # times
_PAIRS_FOR_THE_LAYOUT = 12
Thumbnail = NDArray[np.float64]


class Turn(NamedTuple):
    transposed: bool = False
    mirrored: bool = False
    upside_down: bool = False


_TURNS = sorted((Turn(*flags) for flags in product((False, True), repeat=3)), key=sum)
_CAUSES = (
    "width and height transposed: their rows are our columns",
    "a flip: theirs is mirrored left to right",
    "a flip: theirs is upside down",
)


class Alignment:
    def __init__(self, ours: ImageExport, pairs: Sequence[Pair]) -> None:
        self._ours, self._pairs = ours, pairs
        self._orders: list[Order] = [ours.kind.order, "hwc" if ours.kind.order == "chw" else "chw"]
        some = pairs[:_PAIRS_FOR_THE_LAYOUT]
        self._order = min(
            self._orders, key=lambda order: sum(min(self._distances(p, order)) for p in some)
        )
        self._found = [self._distances(pair, self._order) for pair in pairs]

    def turns(self, trust_exif: bool) -> list[Turn]:
        """For each pair. A turn must show clearly in one file before it is seen in any.

        EXIF data turns pictures too, so such images are left out unless `trust_exif`.
        """
        clear = {0}
        for pair, found in zip(self._pairs, self._found, strict=True):
            best = int(np.argmin(found))
            is_clear = found[best] < min(_ALIKE, found[0] / _CLEARLY_NEARER) and found[0] > _EQUAL
            if is_clear and (
                trust_exif or not {"exif", "rotated"} & {*pair.sample.notes.split(",")}
            ):
                clear.add(best)
        return [_TURNS[min(sorted(clear), key=found.__getitem__)] for found in self._found]

    def undone(self, turns: Sequence[Turn]) -> list[Pair]:
        return [
            pair._replace(read=partial(self._undone, pair, turn)) if any(turn) else pair
            for pair, turn in zip(self._pairs, turns, strict=True)
        ]

    def flipped_first(self, turns: Sequence[Turn]) -> list[Pair]:
        """Flipping before a crop, and not after it, moves the picture by a pixel at some sizes."""
        return [
            pair._replace(flipped_first=(0,) * turn.upside_down + (1,) * turn.mirrored)
            for pair, turn in zip(self._pairs, turns, strict=True)
        ]

    def unrelated(self) -> list[Sample]:
        """Those whose file holds a picture that is nothing like ours."""
        found = zip(self._pairs, self._found, strict=True)
        return [pair.sample for pair, one in found if _UNRELATED < one[0] != 1]

    def true_samples(self) -> dict[int, Sample]:
        """By the place of a pair that is unlike its own sample: the one that it shows, if any."""
        lost, thumbnails, limits = [], [], []
        for place, (pair, found) in enumerate(zip(self._pairs, self._found, strict=True)):
            for order in self._orders if min(found) > _SAME_PICTURE else ():
                if (values := self._values(pair, pair.read(), order, Turn())) is not None:
                    lost.append(place)
                    thumbnails.append(_thumbnail(values))
                    limits.append(min(_SAME_PICTURE, min(found) / _CLEARLY_NEARER))
        if not lost:
            return {}
        ours, theirs, nearest = self._ours, np.stack(thumbnails), np.array(limits)
        shown: dict[int, Sample] = {}
        progress = Progress("looking for their pictures among ours", "files", len(ours.samples))
        for sample in progress.counting(ours.samples):
            distances = 1 - theirs @ _thumbnail(ours.channels_last(sample))
            shown |= dict.fromkeys(np.flatnonzero(distances < nearest).tolist(), sample)
            nearest = np.minimum(nearest, distances)
        by_pair = {lost[row]: one for row, one in sorted(shown.items())}
        return {place: one for place, one in by_pair.items() if one != self._pairs[place].sample}

    def _distances(self, pair: Pair, order: Order) -> list[float]:
        """For each of `_TURNS`. It is 1 where either picture is blank."""
        own, data = _thumbnail(self._ours.channels_last(pair.sample)), pair.read()
        every = (self._values(pair, data, order, turn) for turn in _TURNS)
        return [1 if one is None else round(1 - float(own @ _thumbnail(one)), 9) for one in every]

    def _values(self, pair: Pair, data: bytes, order: Order, turn: Turn) -> NDArray[Any] | None:
        """Height x width x channels, with the turn undone."""
        size, channels = self._ours.size(pair.sample), self._ours.kind.channels
        dtype = dtype_of(data, math.prod(size) * channels)
        shape = (*(size[::-1] if turn.transposed else size), channels)
        if not dtype or (values := Reading(dtype, order, False).values(data, shape)) is None:
            return None
        values = values.swapaxes(0, 1) if turn.transposed else values
        return values[:: -1 if turn.upside_down else 1, :: -1 if turn.mirrored else 1]

    def _undone(self, pair: Pair, turn: Turn) -> bytes:
        if (values := self._values(pair, data := pair.read(), self._order, turn)) is None:
            return data
        return (values.transpose(2, 0, 1) if self._order == "chw" else values).tobytes()


def turn_lines(pairs: Sequence[Pair], turns: Sequence[Turn]) -> list[str]:
    turned = Counter(kind for turn in turns for kind, is_so in enumerate(turn) if is_so)
    lines = []
    for kind, count in sorted(turned.items()):
        first = next(pair for pair, turn in zip(pairs, turns, strict=True) if turn[kind])
        share = f"in {count:,} of the {counted(len(pairs), 'file')} tried"
        lines.append(
            f"cause: {_CAUSES[kind]} {share}"
            + f", such as {first.sample.stem}" * (count < len(pairs))
        )
    return lines


def _thumbnail(values: NDArray[Any]) -> Thumbnail:
    """Grey, flat and of length 1, so that it is the same for any scale and order of channels."""
    rows, columns = (np.linspace(0, side - 1, 2 * _SIDE).astype(int) for side in values.shape[:2])
    with np.errstate(all="ignore"):
        points = values[rows][:, columns].astype(np.float64)
        planes = (
            points[::2, ::2] + points[1::2, ::2] + points[::2, 1::2] + points[1::2, 1::2]
        ).reshape(_SIDE**2, -1)
        planes -= planes[0].copy()  # so that a blank plane is exactly 0
        planes -= planes.mean(axis=0)
        grey = np.nan_to_num(planes / np.linalg.norm(planes, axis=0)).sum(axis=1)
        thumbnail: Thumbnail = np.nan_to_num(grey / np.linalg.norm(grey))
    return thumbnail
