"""Whether a score can be believed, whether it covers its dataset, and whether it passes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from tensormill.core.console import silenced
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_of_cell
from tensormill.exports.lists import REJECTS_TABLE
from tensormill.recipes.steps import flow_yaml
from tensormill.scoring.chance import BAD_LUCK
from tensormill.scoring.compare import Comparison
from tensormill.scoring.limits import drop_limits, unmet_limits
from tensormill.scoring.metrics import DROP
from tensormill.scoring.run import Run

_SAMPLES_TO_TRY = 50
_MIN_SAME_OUTPUTS = 3
_MIN_SAME_ANSWERS = 5
# A working model errs on at most half of the samples, so this many errors in a row are no accident.
_CONCLUSIVE_ERRORS = math.ceil(-math.log2(BAD_LUCK))


class Doubt(NamedTuple):
    """A sign that the results do not depend on the samples."""

    finding: str  # to follow "the results are"
    is_conclusive: bool  # or else bad luck on so few samples may explain it


@dataclass(frozen=True)
class Unscored:
    names: list[str]
    missing: int  # samples that the dataset's lists name and its source lacks

    @property
    def count(self) -> int:
        return len(self.names) + self.missing


@dataclass
class Verdict:
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def unscored(run: Run) -> Unscored:
    """What the score or its comparison leaves out. `limit` and `select` are the user's choice."""
    rejected = [path_of_cell(row["source"]) for row in run.export.rows(REJECTS_TABLE)]
    names = run.task.unscored(run.left_out + rejected)
    if run.reference:
        own = set(names)
        theirs = run.reference.task.unscored(run.reference.left_out)
        names = names + [name for name in theirs if name not in own]
    return Unscored(names, run.export.manifest.summary.get("missing", 0))


def judge(run: Run, comparison: Comparison | None, score: Mapping[str, Any]) -> Verdict:
    """`score` is the score.json so far."""
    verdict = Verdict()
    mix_up = comparison.mix_up() if comparison else None
    if mix_up:
        verdict.failures.append(mix_up)

    remedies = [
        (_all_alike(run), f"Check that the model was given each {run.export.noun}"),
        (_partly_alike(run), "Check that the device kept running, and wrote each result anew"),
        (_at_chance(run), None),
    ]
    for doubt, remedy in remedies:
        if doubt:
            text = f"the results are {doubt.finding}. {remedy or _remedy_for_chance(run)}"
            if doubt.is_conclusive and not run.score.allow_chance:
                verdict.failures.append(f"{text}. If you expect this, set `allow_chance: true`")
            else:
                verdict.warnings.append(text)

    require = dict(run.score.require or {})
    if require and score["partial"] and not run.score.partial:
        verdict.failures.append(
            f"the score is partial, with {score['left_out']:,} left out, so it meets no limit. "
            "Mend those, or set `partial: true` to judge the rest"
        )
    dropping = [metric.name for metric in drop_limits(require, run.task)]
    for name in run.task.always_perfect():
        if name in require or name in dropping:
            verdict.failures.append(
                f"a limit on {name} can never fail with so few to choose from. Limit another"
            )
    own_metrics = {metric.name for metric in run.task.metrics}
    if require.keys() - own_metrics and _is_against_itself(run):
        verdict.failures.append(
            f"a limit on the comparison can never fail, as {run.outputs.origin} is compared with "
            "itself. Set it against other results or another model"
        )
    if DROP in require and run.reference:
        doubt = _at_chance(run.reference) or _all_alike(run.reference)
        doubt = doubt or _partly_alike(run.reference)
        if doubt:
            del require[DROP]
            verdict.failures.append(
                f"`drop` cannot be met, as the results of {run.reference.name} are "
                f"{doubt.finding}. Mend that score, or limit the agreement of the outputs instead"
            )
    verdict.failures += unmet_limits(require, run.task, score)
    return verdict


def _is_against_itself(run: Run) -> bool:
    """The same outputs may well be compared under another head, recipe or setting."""
    reference = run.reference
    if reference is None:
        return False
    ours, theirs = run.score.given(), reference.score.given()
    return (
        Path(run.outputs.origin).resolve() == Path(reference.outputs.origin).resolve()
        and run.export.identity == reference.export.identity
        and run.settings == reference.settings
        and all(ours.get(key) == theirs.get(key) for key in ("output", "batch"))
        and run.outputs.record.sha256 == reference.outputs.record.sha256
    )


def _all_alike(run: Run) -> Doubt | None:
    task = run.task
    results = task.results.values()
    truths = Counter(result.truth for result in results if result.truth)
    # How many of them one and the same answer must get wrong.
    errors = truths.total() - max(truths.values(), default=0)
    if run.sameness.count >= _MIN_SAME_OUTPUTS:
        if not task.has_plain_answers or not truths:
            errors = run.sameness.count
        return Doubt("all alike", errors >= _CONCLUSIVE_ERRORS or not _may_repeat(run))
    is_one_answer = task.has_plain_answers and len({result.answer for result in results}) == 1
    if is_one_answer and errors and len(results) >= _MIN_SAME_ANSWERS:
        return Doubt("all alike", errors >= _CONCLUSIVE_ERRORS)
    return None


def _partly_alike(run: Run) -> Doubt | None:
    """As when a device stops partway, and its last buffer or zeros are written for the rest."""
    stuck = run.sameness.stuck
    if len(stuck) < _MIN_SAME_OUTPUTS or run.sameness.count:
        return None
    samples = counted(len(stuck), f"different {run.export.noun}")
    finding = f"exactly the same for {samples}, such as {stuck[1]} and {stuck[-1]}"
    return Doubt(finding, len(stuck) >= _CONCLUSIVE_ERRORS)


def _may_repeat(run: Run) -> bool:
    """Whether a sound model could give exactly these outputs for other inputs too."""
    arrays = run.sameness.outputs.values()
    is_saturated = all(((a == 0) | (a == 1)).all() and a.sum() == 1 for a in arrays)  # a softmax
    are_labels = all(array.dtype.kind != "f" and array.size == 1 for array in arrays)
    return run.head.may_repeat or is_saturated or are_labels


def _at_chance(run: Run) -> Doubt | None:
    test = run.task.chance_test(run.measures)
    return Doubt("at chance", test.is_conclusive) if test and test.is_at_chance else None


def _remedy_for_chance(run: Run) -> str:
    found = list(_working_alternatives(run))
    if not found:
        return "Check the recipe, the truth and the order of the classes"
    metric = run.task.main_metric
    value, count, changes = max(found, key=lambda trial: metric.lead(trial.value, metric.worst))
    return (
        f"With `{flow_yaml(changes)[1:-1]}`, {metric.heading} is {metric.shown(value)} "
        f"on the first {counted(count, run.export.noun)}"
    )


class _Trial(NamedTuple):
    value: float
    samples: int
    changes: dict[str, Any]


def _working_alternatives(run: Run) -> Iterator[_Trial]:
    """Those of the task's other settings that are above chance on a few samples."""
    metric = run.task.main_metric
    samples = [result.sample for result in run.task.results.values()][:_SAMPLES_TO_TRY]
    settings = run.settings
    for keys in run.task.alternatives():
        changes = {key: value for key, value in keys.items() if value != settings.get(key)}
        value = None
        with suppress(UserError, ValidationError), silenced():
            if changes:
                other = run.with_keys(keys)
                for index in samples:
                    other.add(index)
                other.finish()
                value = None if _at_chance(other) else other.measures[metric.name]
        if value is not None:
            yield _Trial(value, len(samples), changes)
