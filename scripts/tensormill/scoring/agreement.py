"""How near two runs' outputs are, and whether they are of the same samples at all."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.metrics import AGREEMENT, COSINE_MEAN, COSINE_MIN, MAX_ERROR, MEAN_ERROR
from tensormill.scoring.pairing import Pair

_VALUES_AT_ONCE = 1 << 20
_SKETCH_LENGTH = 127  # a prime, so that no layout puts one channel in one place
_MAX_TRIED = 200  # samples, in the search for a mix-up
_ENOUGH_TO_JUDGE = 8


class MixUp(NamedTuple):
    """The results do not follow the reference's from sample to sample."""

    shift: int | None  # by which they would fit, if there is one
    example: tuple[int, int] | None  # a sample, and the other one that its results fit
    is_partial: bool = False  # as when a run slips partway


@dataclass(slots=True)
class _ErrorSums:
    """Of one output of one sample, in two runs."""

    max_error: float = 0.0
    total_error: float = 0.0
    count: int = 0
    product: float = 0.0
    our_squares: float = 0.0
    their_squares: float = 0.0

    def add(self, ours: Array, theirs: Array) -> None:
        errors = np.abs(ours - theirs)
        self.max_error = max(self.max_error, float(errors.max()))
        self.total_error += float(errors.sum())
        self.count += len(ours)
        self.product += float(ours @ theirs)
        self.our_squares += float(ours @ ours)
        self.their_squares += float(theirs @ theirs)

    @property
    def cosine(self) -> float:
        """Two outputs of zeros agree."""
        if not (self.our_squares and self.their_squares):
            return float(self.our_squares == self.their_squares)
        lengths = math.sqrt(self.our_squares) * math.sqrt(self.their_squares)
        return max(-1.0, min(self.product / lengths, 1.0))


class Agreement:
    def __init__(self) -> None:
        self._sums: dict[str, dict[int, _ErrorSums]] = defaultdict(dict)  # by output and sample
        self._sketches: dict[int, Array] = {}  # a sample's outputs in each run, folded up small

    def add(self, index: int, pairs: Sequence[Pair], sketched: Sequence[Pair] = ()) -> None:
        """`sketched` stand in for the pairs when the sample is set beside other samples."""
        sketch = np.zeros((2, _SKETCH_LENGTH), np.float32)
        for pair in pairs:
            sums = self._sums[pair.name].setdefault(index, _ErrorSums())
            for ours, theirs in _chunks(pair):
                sums.add(ours, theirs)
                if not sketched:
                    _add_folded(sketch, ours, theirs)
        for pair in sketched:
            for ours, theirs in _chunks(pair):
                _add_folded(sketch, ours, theirs)
        self._sketches[index] = sketch

    def cosines(self) -> dict[int, float]:
        """For each sample, the lowest among its outputs."""
        return {
            index: min(sums[index].cosine for sums in self._sums.values() if index in sums)
            for index in self._sketches
        }

    def figures(self) -> dict[str, Any]:
        """For each output, and the worst of those."""
        outputs = {}
        for name, by_sample in self._sums.items():
            samples = list(by_sample.values())
            cosines = [sums.cosine for sums in samples]
            total_error = float(np.sum([sums.total_error for sums in samples]))
            outputs[name] = {
                COSINE_MEAN.name: float(np.mean(cosines)),
                COSINE_MIN.name: min(cosines),
                MAX_ERROR.name: max(sums.max_error for sums in samples),
                MEAN_ERROR.name: total_error / max(sum(sums.count for sums in samples), 1),
            }
        worst = {}
        for metric in AGREEMENT:
            values = [figures[metric.name] for figures in outputs.values()]
            worst[metric.name] = max(values) if metric.lower_is_better else min(values)
        return {**worst, "outputs": outputs}

    def mix_up(self) -> MixUp | None:
        """Outputs have much in common whatever the sample, which keeps a plain cosine high. So the
        mean is taken off, and each sample's outputs look for their like among the reference's.
        """
        samples = list(self._sketches)
        if len(samples) < 3:
            return None
        sketches = np.array(list(self._sketches.values()))
        sketches = np.nan_to_num(sketches, posinf=0, neginf=0).astype(np.float64)
        sketches -= sketches.mean(axis=0)
        lengths = np.linalg.norm(sketches, axis=2, keepdims=True)
        if not lengths.any(axis=0).all():  # one run's outputs never vary
            return None
        ours, theirs = (sketches / np.maximum(lengths, 1e-30)).transpose(1, 0, 2)

        tried = range(0, len(samples), len(samples) // _MAX_TRIED + 1)
        own_likeness = []
        shifts: Counter[int] = Counter()
        example = None
        for at in tried:
            likeness = theirs @ ours[at]
            own_likeness.append(likeness[at])
            best = int(likeness.argmax())
            if likeness[best] > max(0.9, likeness[at] + 0.05):
                shifts[best - at] += 1
                example = samples[at], samples[best]
        for shift, count in shifts.most_common(1):
            if 2 * count > len(tried):
                return MixUp(shift, example)
        if len(samples) >= _ENOUGH_TO_JUDGE and np.median(own_likeness) < 0.15:
            return MixUp(None, example)
        return _slip(samples, ours, theirs)


def _slip(samples: Sequence[int], ours: Array, theirs: Array) -> MixUp | None:
    """Three samples in a row whose results are those of others, all equally far off.

    Each of `ours` and `theirs` has a vector of length 1 for each sample.
    """
    own_likeness = (ours * theirs).sum(axis=1)

    @cache
    def shift_of(at: int) -> int:
        if not 0 <= at < len(samples) or own_likeness[at] > 0.7:
            return 0
        likeness = theirs @ ours[at]
        return int(likeness.argmax()) - at if likeness.max() > 0.9 else 0

    for at in sorted(own_likeness.argsort()[:_MAX_TRIED].tolist()):
        shift = shift_of(at)
        if shift and shift == shift_of(at - 1) == shift_of(at + 1):
            return MixUp(shift, (samples[at - 1], samples[at - 1 + shift]), is_partial=True)
    return None


def _chunks(pair: Pair) -> Iterator[tuple[Array, Array]]:
    """As float64, a part at a time, since an output may have hundreds of megabytes."""
    ours, theirs = pair.ours.ravel(), pair.theirs.ravel()
    for start in range(0, len(ours), _VALUES_AT_ONCE):
        part = slice(start, start + _VALUES_AT_ONCE)
        yield ours[part].astype(np.float64), theirs[part].astype(np.float64)


def _add_folded(sketch: Array, ours: Array, theirs: Array) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        sketch += (_folded(ours), _folded(theirs))


def _folded(values: Array) -> Array:
    whole = len(values) - len(values) % _SKETCH_LENGTH
    folded: Array = values[:whole].reshape(-1, _SKETCH_LENGTH).sum(axis=0)
    folded[: len(values) - whole] += values[whole:]
    return folded
