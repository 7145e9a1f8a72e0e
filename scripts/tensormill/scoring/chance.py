"""Whether results are no better than guessing, and whether there are enough of them to be sure.

Both questions go to the Chernoff-Hoeffding bound. It holds for the mean of any independent values
between 0 and 1, so it serves an F1 of each sample as well as a count of hits.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

BAD_LUCK = 0.001  # how often, at most, a working model may fail because of its few samples
_GOOD_LUCK = 0.05  # results that guessing reaches less often than this are above chance
_NEAR = 0.1  # of the way from guessing to perfection
_WEAK = 0.2  # likewise


class Doubt(NamedTuple):
    """A sign that the results do not depend on the samples, or answer another question."""

    finding: str  # to follow "the results are"
    is_conclusive: bool  # or else bad luck on so few samples may explain it
    remedy: str | None = None  # if the finding itself shows it


@dataclass(frozen=True, kw_only=True)
class ChanceTest:
    value: float  # from 0 to 1, and higher is better
    count: int  # of the independent samples that it is taken over
    guessing: float  # the value of a model that ignores its input
    # Whether `guessing` is a mean, which a lucky guess exceeds. Otherwise it is a generous ceiling.
    is_mean: bool = False
    working: float | None = None  # the least value of a working model; by default, halfway to 1

    @property
    def is_at_chance(self) -> bool:
        if self.guessing >= 1:
            return False
        if self.value <= self.guessing or self.is_conclusive:
            return True
        # Half of all guesses lie a little above their mean.
        is_near = self.value <= self.guessing + _NEAR * (1 - self.guessing)
        return is_near and self._may_be_luck

    @property
    def is_working(self) -> bool:
        """Whether a weak but sound model might do no better."""
        weak = self.guessing + _WEAK * (1 - self.guessing)
        return self.value >= (self.working or weak)

    @property
    def _may_be_luck(self) -> bool:
        return self.is_mean and _tail_bound(self.value, self.guessing, self.count) > _GOOD_LUCK

    @property
    def is_conclusive(self) -> bool:
        """Guessing explains the results, and a working model with bad luck does not."""
        working = (1 + self.guessing) / 2 if self.working is None else self.working
        if self.guessing >= 1 or self.value >= working:
            return False
        if _tail_bound(self.value, working, self.count) > BAD_LUCK:
            return False
        return self.value <= self.guessing or self._may_be_luck


def _tail_bound(value: float, expected: float, count: int) -> float:
    """At most how often a mean of `count` values lies this far from the expected one."""
    divergence = 0.0
    if value > 0:
        divergence += value * math.log(value / expected)
    if value < 1:
        divergence += (1 - value) * math.log((1 - value) / (1 - expected))
    return math.exp(-count * divergence)
