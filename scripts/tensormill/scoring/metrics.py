"""A metric: its name, its direction, its range and its format.

Each task declares its own. Those that compare the outputs of two runs, for any task, are here.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

DROP = "drop"  # in `require`: how much worse than the reference a metric may be


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str  # in score.json and in `require`
    title: str = ""  # in messages and reports, if not its name
    lower_is_better: bool = False
    is_relative: bool = False  # whether its `drop` is a share of the reference's value
    may_be_reversed: bool = False  # a user's, which is named like an error and not declared one
    low: float = 0
    high: float = 1
    spec: str = ".4f"  # for `format`
    unit: str = ""
    in_summary: bool = True  # whether it goes in a score's one line

    @property
    def heading(self) -> str:
        return self.title or self.name

    @property
    def drop_heading(self) -> str:
        return f"{'rise' if self.lower_is_better else 'drop'} in {self.heading}"

    @property
    def worst(self) -> float:
        return self.high if self.lower_is_better else self.low

    @property
    def best(self) -> float:
        return self.low if self.lower_is_better else self.high

    @property
    def has_range(self) -> bool:
        """That of a user's metric is not known."""
        return math.isfinite(self.low) or math.isfinite(self.high)

    def lead(self, value: float, other: float) -> float:
        """By how much `value` is better than `other`. Negative if it is worse."""
        return other - value if self.lower_is_better else value - other

    def drop(self, difference: float, their_value: float = 1) -> float:
        """How much worse a run is that differs so from its reference. Negative if it is better."""
        return self.lead(0, difference / their_value if self.is_relative else difference)

    @property
    def for_drops(self) -> "Metric":
        """With the format of a `drop`."""
        return replace(self, spec=".2%", unit="") if self.is_relative else self

    def exactly(self, limit: float) -> str:
        """In the units of `shown`, but with all its digits and no more."""
        if self.spec.endswith("%"):
            return f"{100 * limit:.12g}%"
        return f"{limit:.12g} {self.unit}".rstrip()

    def shown(self, value: float | None, sign: str = "") -> str:
        """A `sign` of + is for differences."""
        return "" if value is None else f"{value:{sign}{self.spec}} {self.unit}".rstrip()

    def limit_problem(self, limit: float) -> str | None:
        """Why `require` cannot take this limit: every score would meet it, or none."""
        if self.lead(limit, self.worst) <= 0:
            return self._out_of_range(limit, "never fail")
        if self.lead(limit, self.best) > 0:
            return self._out_of_range(limit, "never be met")
        return None

    def drop_problem(self, limit: float) -> str | None:
        """As `limit_problem`, for a `drop` in this metric."""
        if self.is_relative and abs(limit) >= 1:
            return (
                f"a drop in {self.name} is a share of the reference's, so {limit:g} would be "
                f"{limit:.0%}. For {limit:g}%, write {limit / 100:g}"
            )
        if limit >= self.worst_drop:
            return self._out_of_range(limit, "never fail")
        if limit < -self.worst_drop:
            return self._out_of_range(limit, "never be met")
        return None

    @property
    def worst_drop(self) -> float:
        """From the best value to nothing. A correlation below 0 is no worse than one of 0."""
        return self.high - max(self.low, 0)

    def _out_of_range(self, limit: float, outcome: str) -> str:
        ends = f"from {self.low:g} to {self.high:g} {self.unit}".rstrip()
        if math.isinf(self.high):
            ends = f"from {self.low:g} upwards"
        remedy = "Write a limit inside that range"
        if self.high == 1 and 1 <= abs(limit) < 100:
            remedy = f"For {limit:g}%, write {limit / 100:g}"
        return f"{limit:g} can {outcome}, as {self.name} goes {ends}. {remedy}"


COSINE_MIN = Metric(name="cosine_min", low=-1, spec=".6g")
COSINE_MEAN = Metric(name="cosine_mean", low=-1, spec=".6g")
MAX_ERROR = Metric(name="max_error", lower_is_better=True, high=math.inf, spec=".6g")
MEAN_ERROR = Metric(name="mean_error", lower_is_better=True, high=math.inf, spec=".6g")
AGREEMENT = (COSINE_MIN, COSINE_MEAN, MAX_ERROR, MEAN_ERROR)
TOP1_AGREEMENT = Metric(name="top1_agreement", title="top-1 agreement", spec=".2%")


def main_figures(score: Mapping[str, Any]) -> list[tuple[Metric, float | None]]:
    """The figures of a score.json that go in one line, the main one first."""
    from tensormill.scoring.tasks import task_of  # slow, and of no use to a project with no scores

    metrics = task_of(score).metrics or AGREEMENT
    main = score.get("measure")
    return [
        (metric, score[metric.name])
        for metric in sorted(metrics, key=lambda metric: metric.name != main)
        if (metric.in_summary or metric.name == main) and metric.name in score
    ]
