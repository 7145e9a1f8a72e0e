"""`require`: which limits a score may have, and whether it meets them."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import FiniteFloat

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.scoring.metrics import AGREEMENT, DROP, Metric
from tensormill.scoring.options import one_of, parsed_as, validated_by

if TYPE_CHECKING:
    from tensormill.scoring.tasks.base import Task

_ROUNDING = 1e-12  # so that 0.9 - 0.85 is no more than 0.05


def _limit(value: Any) -> Any:
    expected = "a finite number. `drop` may also name its measures, as in {drop: {cer: 0.01}}"
    if isinstance(value, dict) and value:
        return parsed_as(dict[str, FiniteFloat], value, expected)
    return parsed_as(FiniteFloat, value, expected)


# A number, or for `drop` a number for each of some measures.
Limit = Annotated[Any, validated_by(_limit, float | dict[str, float])]


def _metrics_of(task: "type[Task] | Task") -> dict[str, Metric]:
    """A user's measure may have the name of one of ours, and then counts in its place."""
    metrics = {metric.name: metric for metric in (*task.metrics, *task.comparison_metrics)}
    return metrics | {metric.name: metric for metric in AGREEMENT if metric.name not in metrics}


def limit_problems(
    require: Mapping[str, Limit], task: "type[Task]", has_reference: bool
) -> Iterator[str]:
    """For the config."""
    metrics = _metrics_of(task)
    names = [*metrics, DROP] if task.metrics else list(metrics)
    for name, limit in require.items():
        if name not in names and one_of(name, names, f"measure of {task.name} called") != name:
            yield f"require.{name}: write it as {name.strip().lower()}"
            continue
        if not has_reference and metrics.get(name) not in task.metrics:
            yield f"require.{name} needs `against`"
        if name == DROP:
            yield from _drop_problems(limit, task)
        elif isinstance(limit, dict):
            yield f"require.{name}: expected a number. For its drop, write drop: {{{name}: ...}}"
        elif problem := metrics[name].limit_problem(limit):
            yield f"require.{name}: {problem}"


def require_known_measures(require: Mapping[str, Limit], task: "Task", has_reference: bool) -> None:
    """For once the task has run, as a user's metric names its measures only then."""
    if require and not task.has_truth:
        raise UserError("with no truth, a score meets no limit. Add that, or remove `require`.")
    own = [metric.name for metric in task.metrics]
    drops = require.get(DROP)
    named = [(name, own) for name in (drops if isinstance(drops, dict) else ())]
    known = list(_metrics_of(task)) if has_reference else own
    named += [(name, known) for name in require if name != DROP]
    for name, choices in named:
        if name not in choices:
            remedy = did_you_mean(name, choices) or f" There are: {examples(choices, 20)}."
            raise UserError(f"`require`: there is no measure called '{name}'.{remedy}")
    limited = [metric for metric in task.metrics if metric.name in require]
    for metric in (*limited, *drop_limits(require, task)):
        if metric.may_be_reversed:
            errors = ", ".join(each.name for each in task.metrics if each.may_be_reversed)
            raise UserError(
                f"`require`: {metric.name} sounds like an error, and would be held to a minimum. "
                f"Give `metric` the key `lower_is_better: [{errors}]`, or "
                "`lower_is_better: []` if higher is better."
            )


def _drop_problems(limit: Limit, task: "type[Task]") -> Iterator[str]:
    if not isinstance(limit, dict):
        if problem := task.metrics[0].drop_problem(limit):
            yield f"require.{DROP}: {problem}"
        return
    metrics = {metric.name: metric for metric in task.metrics}
    for name, drop in limit.items():
        if name not in metrics and one_of(name, metrics, f"`drop` of {task.name} in") != name:
            yield f"require.{DROP}.{name}: write it as {name.strip().lower()}"
        elif problem := metrics[name].drop_problem(drop):
            yield f"require.{DROP}.{name}: {problem}"


def drop_limits(require: Mapping[str, Limit], task: "Task") -> dict[Metric, float]:
    """A plain number is for the main metric."""
    if DROP not in require:
        return {}
    if not isinstance(require[DROP], dict):
        return {task.main_metric: require[DROP]}
    metrics = _metrics_of(task)
    return {metrics[name]: limit for name, limit in require[DROP].items()}


def unmet_limits(
    require: Mapping[str, Limit], task: "Task", score: Mapping[str, Any]
) -> Iterator[str]:
    """`score` is the score.json so far."""
    metrics = _metrics_of(task)
    against = score.get("against", {})
    for name, limit in require.items():
        if name == DROP:
            continue
        metric = metrics[name]
        value = score.get(name, against.get(name))
        if value is None:
            yield f"`require` names {name}, which this score does not have"
        elif metric.lead(value, limit) < 0:
            side = "most" if metric.lower_is_better else "least"
            bound = f"at {side} {metric.exactly(limit)}"
            yield f"{metric.heading} is {metric.shown(value)}, and must be {bound}"
    for metric, limit in drop_limits(require, task).items():
        yield from _unmet_drop(limit, metric, against)


class ShownLimit(NamedTuple):
    subject: str  # such as "drop in ap"
    value: str
    bound: str  # such as "at most 0.01"
    is_within_interval: bool = False  # whether other samples might give the other verdict


def shown_limits(
    require: Mapping[str, Limit], task: "type[Task]", score: Mapping[str, Any]
) -> list[ShownLimit]:
    """Each limit beside its figure in a score.json, which is empty if there is no score yet."""
    metrics = _metrics_of(task)
    against = score.get("against", {})
    shown = []
    for name, limit in require.items():
        if name != DROP:
            metric = metrics[name]
            value = metric.shown(score.get(name, against.get(name)))
            side = "most" if metric.lower_is_better else "least"
            shown.append(ShownLimit(metric.heading, value, f"at {side} {metric.exactly(limit)}"))
            continue
        if not (score or isinstance(limit, dict)):  # the main metric may depend on the truth
            shown.append(ShownLimit(DROP, "", f"at most {limit:.12g}"))
            continue
        main = score.get("measure") or task.metrics[0].name
        for measure, allowed in (limit if isinstance(limit, dict) else {main: limit}).items():
            metric = metrics[measure]
            shown.append(_shown_drop(allowed, metric, against.get("measures", {}).get(measure)))
    return shown


def _shown_drop(limit: float, metric: Metric, gap: Mapping[str, Any] | None) -> ShownLimit:
    bound = f"at most {metric.for_drops.exactly(limit)}"
    if gap is None:
        return ShownLimit(metric.drop_heading, "", bound)
    ends = [metric.drop(end, gap["value"]) for end in gap["interval"] or ()]
    is_within = bool(ends) and min(ends) <= limit < max(ends)
    drop = metric.for_drops.shown(metric.drop(gap["difference"], gap["value"]))
    return ShownLimit(metric.drop_heading, drop, bound, is_within)


def _unmet_drop(limit: float, metric: Metric, against: Mapping[str, Any]) -> Iterator[str]:
    reference = against["name"]
    gap = against.get("measures", {}).get(metric.name)
    if gap is None:
        yield f"`require` names a drop in {metric.name}, which this score does not have"
        return
    drop = metric.drop(gap["difference"], gap["value"])
    if drop > limit + _ROUNDING:
        side, move = ("above", "rise") if metric.lower_is_better else ("below", "drop")
        yield (
            f"{metric.heading} is {metric.for_drops.shown(drop)} {side} that of {reference}, "
            f"and may {move} by {metric.for_drops.shown(limit)}"
        )
    elif limit >= metric.lead(gap["value"], metric.worst):
        yield (
            f"`drop: {limit:g}` can never fail, as the {metric.heading} of {reference} is "
            f"{metric.shown(gap['value'])}. Allow less"
        )
