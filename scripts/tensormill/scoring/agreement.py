"""How near a score's outputs are to another's, and whether they are of the same images at all."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensormill.exports.geometry import Array
from tensormill.scoring.tasks.base import Pairs

_VALUES_AT_ONCE = 1 << 20
_SKETCH = 127  # a prime, so that no layout puts one channel in one place
_MOST_TRIED, _ENOUGH_TO_JUDGE = 200, 8


class Agreement:
    def __init__(self) -> None:
        # For each output and image: largest error, summed error, values, and three dot products.
        self._sums: dict[str, dict[int, Array]] = defaultdict(dict)
        self._sketches: dict[int, Array] = {}

    def add(self, place: int, pairs: Pairs) -> None:
        sketch = self._sketches[place] = np.zeros((2, _SKETCH), np.float32)
        for name, *arrays in pairs:
            sums = self._sums[name].setdefault(place, np.zeros(6))
            flat = [one.ravel() for one in arrays]
            for start in range(0, len(flat[0]), _VALUES_AT_ONCE):
                a, b = (one[start : start + _VALUES_AT_ONCE].astype(np.float64) for one in flat)
                errors = np.abs(a - b)
                sums[0] = max(sums[0], errors.max())
                sums[1:] += errors.sum(), len(a), a @ b, a @ a, b @ b
                with np.errstate(over="ignore", invalid="ignore"):
                    sketch += _folded(a), _folded(b)

    def cosines(self) -> dict[int, float]:
        """For each image, the lowest among its outputs."""
        return {
            place: min(_cosine(*one[place][3:]) for one in self._sums.values())
            for place in self._sketches
        }

    def figures(self) -> dict[str, Any]:
        """For each output, and the worst of those."""
        outputs = {}
        for name, by_image in self._sums.items():
            sums = np.array(list(by_image.values()))
            cosines = [_cosine(*row[3:]) for row in sums]
            outputs[name] = {
                "cosine_mean": float(np.mean(cosines)),
                "cosine_min": min(cosines),
                "max_error": float(sums[:, 0].max()),
                "mean_error": float(sums[:, 1].sum() / max(sums[:, 2].sum(), 1)),
            }
        worst = {
            key: (min if "cosine" in key else max)(one[key] for one in outputs.values())
            for key in next(iter(outputs.values()))
        }
        return {**worst, "outputs": outputs}

    def mix_up(self, sources: Sequence[str], other: str, scores_well: bool) -> str | None:
        """Outputs have much in common whatever the image, which keeps a plain cosine high. So the
        mean is taken off, and each image's outputs look for their like among the reference's.

        Another model's outputs may be unlike the reference's too, but then it `scores_well`.
        """
        places, sketches = list(self._sketches), np.array(list(self._sketches.values()))
        sketches = np.nan_to_num(sketches, posinf=0, neginf=0).astype(np.float64)
        sketches -= sketches.mean(axis=0)
        lengths = np.linalg.norm(sketches, axis=2, keepdims=True)
        if len(places) < 3 or not lengths.any(axis=0).all():
            return None
        ours, theirs = (sketches / np.maximum(lengths, 1e-30)).transpose(1, 0, 2)
        tried = range(0, len(places), len(places) // _MOST_TRIED + 1)
        own, shifts = [], Counter[int]()
        for at in tried:
            likeness = theirs @ ours[at]
            own.append(likeness[at])
            if likeness[best := int(likeness.argmax())] > max(0.9, likeness[at] + 0.05):
                shifts[best - at] += 1
                example = f"those of {sources[places[at]]} fit {sources[places[best]]}"
        [(shift, count)] = shifts.most_common(1) or [(0, 0)]
        if 2 * count > len(tried):
            return (
                f"the results fit {other} better when shifted by {abs(shift)} sample"
                f"{'s' * (abs(shift) > 1)}: {example}. Check the order of the device's inputs"
            )
        if len(places) >= _ENOUGH_TO_JUDGE and np.median(own) < 0.15 and not scores_well:
            return (
                f"the results are no nearer to those of {other} for the same images than for "
                f"others{f': {example}' if shifts else ''}. Check what the device was given"
            )
        return None


def _folded(values: Array) -> Array:
    whole = len(values) - len(values) % _SKETCH
    folded: Array = values[:whole].reshape(-1, _SKETCH).sum(axis=0)
    folded[: len(values) - whole] += values[whole:]
    return folded


def _cosine(product: float, first: float, second: float) -> float:
    """Two outputs of zeros agree."""
    if not (first and second):
        return float(first == second)
    return float(np.clip(product / (math.sqrt(first) * math.sqrt(second)), -1, 1))
