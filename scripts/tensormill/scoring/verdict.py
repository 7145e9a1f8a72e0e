"""Whether a score can be believed, and whether it meets `require`."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tensormill.core.console import silenced
from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.recipes.steps import flow_yaml
from tensormill.scoring.catalog import LOWER_IS_BETTER, TASK_INFO, heading, shown
from tensormill.scoring.run import Run
from tensormill.scoring.tasks.base import Measures, Task

_GROUPS = 10
_IMAGES_TO_TRY = 50
_ENOUGH_TO_JUDGE = 5


def margin(ours: Task, theirs: Task, units: Sequence[int], name: str) -> float | None:
    """Half of a 95% interval for ours minus theirs. It is a jackknife, in which both leave
    out the same tenth of the units, and so serves measures that are no mean, such as AP."""
    from scipy.special import stdtrit

    shuffled = sorted(units, key=value_digest)
    groups, gaps = min(_GROUPS, len(units)), []
    for group in range(groups if groups > 1 else 0):
        rest = sorted(set(units) - set(shuffled[group::groups]))
        first, second = ours.measures(rest)[name], theirs.measures(rest)[name]
        if first is None or second is None:
            return None
        gaps.append(first - second)
    if not gaps:
        return None
    return float(stdtrit(groups - 1, 0.975) * np.sqrt((groups - 1) * np.var(gaps)))


def doubts(run: Run, measures: Measures, is_one_output: bool) -> Iterator[str]:
    results = run.task.results.values()
    is_one_answer = len({one.answer for one in results}) == 1 < len({one.truth for one in results})
    is_textual = run.settings["task"] in ("classification", "transcription", "retrieval")
    if is_one_output or (is_one_answer and is_textual and len(results) >= _ENOUGH_TO_JUDGE):
        yield f"the results are all alike. Check that the model was given each {run.export.noun}"
    if run.task.is_at_chance(measures):
        hint = _better_settings(run) or "Check the recipe, the truth and the order of the classes"
        yield f"the results are at chance. {hint}"


def _better_settings(run: Run) -> str | None:
    """The best of the task's alternatives on a few images, if it is not at chance there."""
    name = TASK_INFO[run.settings["task"]].measures[0]
    places = [one.place for one in run.task.results.values()][:_IMAGES_TO_TRY]
    found = []
    for changes in run.task.alternatives():
        with suppress(UserError), silenced():
            other = run.with_settings(changes)
            for place in places:
                other.add(place)
            other.finish()
            if not other.task.is_at_chance(measures := other.task.measures(places)):
                used = run.settings.used
                new = {key: value for key, value in changes.items() if value != used.get(key)}
                found += [(measures[name] or 0, new)] * bool(new)
    if not found:
        return None
    value, changes = max(found, key=lambda one: one[0])
    return (
        f"With `{flow_yaml(changes)[1:-1]}`, {heading(name)} is {shown(name, value)} "
        f"on the first {len(places):,} {run.export.noun}s"
    )


def unmet(require: Mapping[str, float], score: Mapping[str, Any]) -> Iterator[str]:
    against = score.get("against", {})
    for name, limit in require.items():
        measure = against.get("measure", name) if name == "drop" else name
        value = score.get(name, against.get(name))
        if name == "drop" and against.get("difference") is not None:
            value = against["difference"] * (1 if measure in LOWER_IS_BETTER else -1)
        if value is None:
            yield f"`require` names {name}, which this score does not have"
        elif name == "drop" and value > limit + 1e-12:
            side, move = ("above", "rise") if measure in LOWER_IS_BETTER else ("below", "drop")
            yield (
                f"{heading(measure)} is {shown(measure, value)} {side} that of {against['name']}, "
                f"and may {move} by {shown(measure, limit)}"
            )
        elif name != "drop" and (value > limit if name in LOWER_IS_BETTER else value < limit):
            side = "most" if name in LOWER_IS_BETTER else "least"
            yield f"{heading(name)} is {shown(name, value)}, and must be at {side} {limit:g}"
