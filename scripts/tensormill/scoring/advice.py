"""For results at chance: another setting, if one is clearly the right one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic import ValidationError

from tensormill.core.console import silenced
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.recipes.steps import flow_yaml
from tensormill.scoring.run import Run

_SAMPLES_TO_TRY = 50
# These are shares of how far a value is from its metric's worst.
_NEAR_REFERENCE = 0.75
_RIVAL = 0.5
_AS_GOOD = 0.95


class _Trial(NamedTuple):
    changes: dict[str, Any]
    run: Run
    lead: float  # of the main metric over its worst value


def advised_setting(run: Run, sound_reference: Run | None) -> str | None:
    """The best of several wrong settings would give a score that is believable, and false."""
    samples = [result.sample for result in run.task.results.values()]
    samples = list(dict.fromkeys(samples))[:_SAMPLES_TO_TRY]
    trials = list(_trials(run, samples))
    if not trials:
        return None
    best = max(trials, key=lambda trial: trial.lead)
    their_lead = _lead(sound_reference, list(best.run.task.results)) if sound_reference else None
    if their_lead is None:
        is_right = _stands_out(best, trials)
    else:
        is_right = best.lead >= _NEAR_REFERENCE * their_lead
    if not is_right:
        return None
    metric = run.task.main_metric
    return (
        f"With `{flow_yaml(best.changes)[1:-1]}`, {metric.heading} is "
        f"{metric.shown(best.run.measures[metric.name])} "
        f"on the first {counted(len(samples), run.export.noun)}"
    )


def _stands_out(best: _Trial, trials: Sequence[_Trial]) -> bool:
    """Nearly perfect, or a working model's result that no other setting comes near."""
    test = best.run.task.chance_test(best.run.measures)
    if not test or not test.is_working:
        return False
    has_rival = any(_RIVAL * best.lead < trial.lead < _AS_GOOD * best.lead for trial in trials)
    return test.value >= _AS_GOOD or not has_rival


def _lead(run: Run, units: Sequence[int]) -> float | None:
    metric = run.task.main_metric
    units = [unit for unit in units if unit in run.task.results]
    value = run.task.measures(units)[metric.name] if units else None
    return None if value is None else metric.lead(value, metric.worst)


def _trials(run: Run, samples: Sequence[int]) -> Iterator[_Trial]:
    """Those of the task's other settings that are above chance, and show no sign of being wrong."""
    settings = run.settings
    for keys in run.task.alternatives():
        changes = {key: value for key, value in keys.items() if value != settings.get(key)}
        other = _tried(run, keys, samples) if changes else None
        if other is None or not other.task.is_clearly_right():
            continue
        test = other.task.chance_test(other.measures)
        lead = _lead(other, list(other.task.results))
        if lead is not None and not (test and test.is_at_chance):
            yield _Trial(changes, other, lead)


def _tried(run: Run, keys: dict[str, Any], samples: Sequence[int]) -> Run | None:
    with suppress(UserError, ValidationError), silenced():
        other = run.with_keys(keys)
        for index in samples:
            other.add(index)
        other.finish()
        return other
    return None
