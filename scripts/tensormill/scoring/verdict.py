"""Whether a score can be believed, whether it covers its dataset, and whether it passes."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.core.phrases import counted
from tensormill.core.tables import path_of_cell
from tensormill.exports.lists import REJECTS_TABLE
from tensormill.scoring.advice import advised_setting
from tensormill.scoring.chance import BAD_LUCK, Doubt
from tensormill.scoring.compare import Comparison
from tensormill.scoring.heads.base import CODE_TYPES
from tensormill.scoring.limits import drop_limits, unmet_limits
from tensormill.scoring.metrics import COSINE_MEAN, DROP
from tensormill.scoring.run import Run
from tensormill.scoring.symptoms import symptoms

_LITTLE_LOSS = 0.9  # of the reference's measure: a run that keeps more needs no diagnosis
_SAME_OUTPUTS = 0.9999  # a cosine
_FAR_APART = 0.99  # a cosine
_MIN_SAME_OUTPUTS = 3
_MIN_SAME_ANSWERS = 5
_MIN_COMPARED = 5
# A working model errs on at most half of the samples, so this many errors in a row are no accident.
_CONCLUSIVE_ERRORS = math.ceil(-math.log2(BAD_LUCK))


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
    diagnosis: list[str] = field(default_factory=list)  # what the outputs show of the cause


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
    if not run.task.has_truth:
        verdict.warnings.append(
            "there is no truth, so nothing is measured: the result only shows the answers"
        )
    _judge_results(run, comparison, verdict)
    verdict.failures += _unmet_requirements(run, score)
    if comparison is None:
        return verdict

    # A run may pass although it has lost much, or may have no measure to pass by.
    is_troubled = verdict.failures or verdict.warnings or not comparison.keeps(_LITTLE_LOSS)
    if is_troubled or comparison.figures.get(COSINE_MEAN.name, 1) < _FAR_APART:
        verdict.diagnosis = symptoms(comparison)
    mix_up = _mix_up(comparison, bool(verdict.diagnosis))
    if mix_up:
        verdict.failures.insert(0, mix_up)
    elif not (verdict.diagnosis or _all_alike(run) or _partly_alike(run)):
        verdict.diagnosis = _general_diagnosis(comparison)
    return verdict


def _judge_results(run: Run, comparison: Comparison | None, verdict: Verdict) -> None:
    remedy_for_alike = f"Check that the model was given each {run.export.noun}"
    if run.score.parts.runner.runs_model:
        remedy_for_alike = f"Check {run.outputs.origin}, and the range of the inputs that it takes"
    remedies = [
        (_all_alike(run), remedy_for_alike),
        (_partly_alike(run), "Check that the device kept running, and wrote each result anew"),
        (_at_chance(run, comparison), None),
    ]
    for doubt, remedy in remedies:
        if doubt:
            remedy = remedy or doubt.remedy or _remedy_for_chance(run, comparison)
            text = f"the results are {doubt.finding}. {remedy}"
            if doubt.is_conclusive and not run.score.allow_chance:
                verdict.failures.append(f"{text}. If you expect this, set `allow_chance: true`")
            else:
                verdict.warnings.append(text)


def _unmet_requirements(run: Run, score: Mapping[str, Any]) -> list[str]:
    failures = []
    require = dict(run.score.require or {})
    if require and score["partial"] and not run.score.partial:
        failures.append(
            f"the score is partial, with {score['left_out']:,} left out, so it meets no limit. "
            "Mend those, or set `partial: true` to judge the rest"
        )
    dropping = [metric.name for metric in drop_limits(require, run.task)]
    for name in run.task.always_perfect():
        if name in require or name in dropping:
            failures.append(
                f"a limit on {name} can never fail with so few to choose from. Limit another"
            )
    own_metrics = {metric.name for metric in run.task.metrics}
    if require.keys() - own_metrics and _is_against_itself(run):
        failures.append(
            f"a limit on the comparison can never fail, as {run.outputs.origin} is compared with "
            "itself. Set it against other results or another model"
        )
    if DROP in require and run.reference:
        doubt = _doubt(run.reference)
        if doubt:
            del require[DROP]
            failures.append(
                f"`drop` cannot be met, as the results of {run.reference.name} are "
                f"{doubt.finding}. Mend that score, or limit the agreement of the outputs instead"
            )
    return failures + list(unmet_limits(require, run.task, score))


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
    places = sorted(map(run.task.sources.index, stuck[:_CONCLUSIVE_ERRORS]))
    are_in_a_row = any(last - first == 2 for first, last in zip(places, places[2:], strict=False))
    return Doubt(finding, are_in_a_row or len(stuck) >= _CONCLUSIVE_ERRORS)


def _may_repeat(run: Run) -> bool:
    """Whether a sound model could give exactly these outputs for other inputs too."""
    arrays = run.sameness.outputs.values()
    is_saturated = all(((a == 0) | (a == 1)).all() and a.sum() == 1 for a in arrays)  # a softmax
    are_labels = all(array.dtype.kind != "f" and array.size == 1 for array in arrays)
    return run.head.may_repeat or is_saturated or are_labels


def _at_chance(run: Run, comparison: Comparison | None = None) -> Doubt | None:
    own = run.task.doubt()
    test = run.task.chance_test(run.measures)
    if not (test and test.is_at_chance) or (own and own.is_conclusive):
        return own
    return Doubt("at chance", test.is_conclusive or _is_surely_worse(comparison))


def _is_surely_worse(comparison: Comparison | None) -> bool:
    """Hard samples are no excuse where a reference does far better on the same ones."""
    if not (comparison and _sound_reference(comparison)) or comparison.keeps(0.5):
        return False
    if comparison.figures["count"] < _MIN_COMPARED or not comparison.figures["interval"]:
        return False
    metric = comparison.run.task.main_metric
    return all(metric.lead(end, 0) < 0 for end in comparison.figures["interval"])


def _doubt(run: Run) -> Doubt | None:
    return _at_chance(run) or _all_alike(run) or _partly_alike(run)


def _sound_reference(comparison: Comparison | None) -> Run | None:
    """One whose score shows that its export, the truth and its settings are right."""
    if comparison and "value" in comparison.figures and not _doubt(comparison.reference):
        return comparison.reference
    return None


def _remedy_for_chance(run: Run, comparison: Comparison | None) -> str:
    reference = _sound_reference(comparison)
    setting = advised_setting(run, reference)
    if setting:
        return setting
    if comparison and reference:
        return _blame(comparison)
    remedy = "Check the recipe and the truth"
    if run.head.expected.classes:
        remedy = "Check the recipe, the truth and the order of the classes"
    if "dictionary" in run.files:
        remedy = "Check that the `dictionary` is this model's, and then the recipe and the truth"
    if _has_raw_codes(run):
        remedy += ". A wrong type, scale or zero point in `signature` does this too"
    return remedy


def _has_raw_codes(run: Run) -> bool:
    is_device = not run.score.parts.runner.runs_model
    return is_device and any(output.dtype in CODE_TYPES for output in run.outputs.signature)


def _blame(comparison: Comparison) -> str:
    """Only what the run does not share with its sound reference can be at fault."""
    run, reference = comparison.run, comparison.reference
    metric = run.task.main_metric
    shared = "truth"
    suspects = _model_of(run)
    if run.export.identity == reference.export.identity:
        shared = "export and truth"
    else:
        suspects += ", or its recipe"
    ours, theirs = run.score.given(), reference.score.given()
    keys = [
        f"`{key}`"
        for key in sorted(run.settings.keys() | reference.settings.keys())
        if ours.get(key) != theirs.get(key) and run.settings.get(key) != reference.settings.get(key)
    ]
    if keys:
        suspects += f", or {' or '.join(keys)}"
    return (
        f"With the same {shared}, {reference.name} has {metric.heading} "
        f"{metric.shown(comparison.figures['value'])}, so the fault lies with {suspects}"
    )


def _model_of(run: Run) -> str:
    if run.score.parts.runner.runs_model:
        return run.outputs.origin
    return "the device's model or how it is run"


def _mix_up(comparison: Comparison, has_symptoms: bool) -> str | None:
    """Why the results seem to be those of other samples, if they do."""
    run, reference = comparison.run, comparison.reference.name
    mix_up = comparison.agreement.mix_up()
    if mix_up is None:
        return None
    example = ""
    if mix_up.example:
        ours, theirs = (run.task.sources[index] for index in mix_up.example)
        example = f": those of {ours} fit {theirs}"
    if mix_up.shift is not None:
        which = "some" if mix_up.is_partial else "the"
        return (
            f"{which} results fit {reference} better when shifted by "
            f"{counted(abs(mix_up.shift), 'sample')}{example}. "
            "Check the order of the device's inputs"
        )
    if comparison.keeps(0.5) and not _at_chance(run):  # as another model would
        return None
    finding = f"the results are no nearer to those of {reference} for the same {run.export.noun}s"
    if has_symptoms:
        return f"{finding} than for others"
    if run.score.parts.runner.runs_model:
        return f"{finding} than for others{example}. Check {run.outputs.origin}"
    if example:
        return f"{finding} than for others{example}. Check what the device was given"
    return f"{finding} than for others. Check the device's model, and what it was given"


def _general_diagnosis(comparison: Comparison) -> list[str]:
    """For a loss that follows none of the known patterns."""
    outputs = comparison.figures.get("outputs")
    if not outputs or not _sound_reference(comparison) or comparison.keeps(_LITTLE_LOSS):
        return []
    name = min(outputs, key=lambda name: outputs[name][COSINE_MEAN.name])
    cosine = outputs[name][COSINE_MEAN.name]
    reference = comparison.reference
    if cosine > _SAME_OUTPUTS:
        return [f"the outputs are nearly those of {reference.name}. Compare the two scores' keys"]
    remedy = "If the model is quantised, try a scale for each channel, or more layers in float"
    if comparison.run.export.identity != reference.export.identity:
        remedy = f"Compare the two recipes. {remedy}"
    return [
        f"output {name} is furthest from {reference.name}, with a mean cosine of {cosine:.3f}, "
        f"and no layout, scale or saturation accounts for that. {remedy}"
    ]
