"""How large the difference is, whatever its cause."""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import counted
from tensormill.exports.result import Sample

_WORST_KEPT = 4
_SLIGHT_LARGEST, SLIGHT_MEAN = 3.01, 1.01  # grey levels


class Difference:
    """Added up over the files that differ, value by value as a model would read them."""

    def __init__(self, in_levels: bool = False) -> None:
        self.largest = 0.0
        self.worst: list[tuple[float, Path, Sample]] = []  # by mean error, the worst first
        self._in_words, self._largest_in = grey_levels if in_levels else figure, ""
        self._values = self._different = self._not_numbers = self._other_sizes = 0
        self._total, self._other_size = 0.0, ""

    def add(
        self,
        sample: Sample,
        path: Path,
        ours: NDArray[Any],
        theirs: NDArray[Any] | None,
        gain: NDArray[Any] | float = 1,
    ) -> None:
        """`theirs` is None if it has another number of values. `gain` is the size of a unit."""
        if theirs is None:
            size = f"has {path.stat().st_size:,} bytes" if path.is_file() else "is no file"
            self._other_sizes += 1
            self._other_size = self._other_size or f"{path.name} {size}, ours {ours.nbytes:,}"
            return
        with np.errstate(all="ignore"):
            errors = np.abs(np.subtract(theirs, ours, dtype=np.float64) / gain)
        self._values += errors.size
        self._different += int(np.count_nonzero(errors))
        if odd := errors.size - int(np.count_nonzero(np.isfinite(errors))):
            self._not_numbers += odd
            errors = np.nan_to_num(errors, posinf=0)
        self._total += (total := float(errors.sum()))
        if (largest := float(errors.max(initial=0))) > self.largest:
            self.largest, self._largest_in = largest, f" in {path.name}"
        mean = np.inf if odd else total / max(errors.size, 1)
        self.worst = heapq.nlargest(
            _WORST_KEPT, [*self.worst, (mean, path, sample)], lambda x: x[0]
        )

    @property
    def mean(self) -> float:
        return self._total / max(self._values - self._not_numbers, 1)

    @property
    def is_whole(self) -> bool:
        """Whether every value could be compared."""
        return not (self._other_sizes or self._not_numbers)

    @property
    def is_slight(self) -> bool:
        return self.is_whole and self.largest <= _SLIGHT_LARGEST and self.mean <= SLIGHT_MEAN

    def lines(self) -> Iterator[str]:
        if self._values > self._not_numbers:
            share = _share(self._different, self._values)
            yield (
                f"size: {share} of the values in those files differ; "
                f"the largest error is {self._in_words(self.largest)}{self._largest_in}, "
                f"and the mean {figure(self.mean)}"
            )
        if self._not_numbers:
            share = _share(self._not_numbers, self._values)
            yield f"size: {share} of the values are NaN or infinite"
        if self._other_sizes:
            files = counted(self._other_sizes, "file")
            yield f"size: another number of values in {files}: {self._other_size}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e9 else f"{value:.3g}"


def grey_levels(value: float) -> str:
    return f"{figure(value)} grey level{'s' * (figure(value) != '1')}"


def _share(part: int, whole: int) -> str:
    """It is 0% or 100% only for none or all."""
    percent = 100 * part / whole
    if part < whole and percent > 99.9:
        return "over 99.9%"
    return f"{np.format_float_positional(percent, 3, fractional=False, trim='-')}%"
