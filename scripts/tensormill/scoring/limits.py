"""`require`: which limits a score may have, and whether it meets them."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from tensormill.scoring.metrics import AGREEMENT, DROP, Metric
from tensormill.scoring.options import one_of

if TYPE_CHECKING:
    from tensormill.scoring.tasks.base import Task

_ROUNDING = 1e-12  # so that 0.9 - 0.85 is no more than 0.05


def _metrics_of(task: "type[Task]") -> dict[str, Metric]:
    return {metric.name: metric for metric in (*task.metrics, *task.comparison_metrics, *AGREEMENT)}


def limit_problems(
    require: Mapping[str, float], task: "type[Task]", kind: str, has_reference: bool
) -> Iterator[str]:
    """For the config."""
    metrics = _metrics_of(task)
    names = [*metrics, DROP] if task.metrics else list(metrics)
    for name, limit in require.items():
        if one_of(name, names, f"measure of {task.name} called") != name:
            yield f"require.{name}: write it as {name.strip().lower()}"
            continue
        if not has_reference and metrics.get(name) not in task.metrics:
            yield f"require.{name} needs `against`"
        if name == DROP:
            problem = task.main_metric(kind).drop_problem(limit)
        else:
            problem = metrics[name].limit_problem(limit)
        if problem:
            yield f"require.{name}: {problem}"


def unmet_limits(
    require: Mapping[str, float], task: "type[Task]", score: Mapping[str, Any]
) -> Iterator[str]:
    """`score` is the score.json so far."""
    metrics = _metrics_of(task)
    against = score.get("against", {})
    for name, limit in require.items():
        if name == DROP:
            value = against.get("difference")
        else:
            value = score.get(name, against.get(name))
        if value is None:
            yield f"`require` names {name}, which this score does not have"
        elif name == DROP:
            yield from _unmet_drop(limit, metrics[against["measure"]], against)
        elif metrics[name].lead(value, limit) < 0:
            metric = metrics[name]
            side = "most" if metric.lower_is_better else "least"
            yield f"{metric.heading} is {metric.shown(value)}, and must be at {side} {limit:g}"


def _unmet_drop(limit: float, metric: Metric, against: Mapping[str, Any]) -> Iterator[str]:
    reference = against["name"]
    drop = -metric.lead(against["difference"], 0)
    if drop > limit + _ROUNDING:
        side, move = ("above", "rise") if metric.lower_is_better else ("below", "drop")
        yield (
            f"{metric.heading} is {metric.shown(drop)} {side} that of {reference}, "
            f"and may {move} by {metric.shown(limit)}"
        )
    elif limit >= metric.lead(against["value"], metric.worst):
        yield (
            f"`drop: {limit:g}` can never fail, as the {metric.heading} of {reference} is "
            f"{metric.shown(against['value'])}. Allow less"
        )
