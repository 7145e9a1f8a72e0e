"""Asking for a trial of the model, and reporting what it showed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.findings import Findings
from tensormill.ocr.model.family import is_crnn, untried_names
from tensormill.ocr.model.launch import run_ranks
from tensormill.ocr.model.preparation import Prepared, prepare_trial
from tensormill.ocr.model.reading import decoded, summed_up
from tensormill.ocr.trial.request import REQUEST
from tensormill.ocr.weights.files import write_params
from tensormill.ocr.weights.fit import Slot, fit_of, offered_shapes
from tensormill.ocr.weights.inspection import Inspected

MOST_RANKS = 2  # enough to show that the model works under DataParallel
_PHASES = {
    "build": "does not build",
    "run": "builds, but does not run",
    "train": "builds, but a training step fails",
    "evaluate": "fails in its first evaluation",
}


@dataclass(frozen=True)
class Runner:
    command: Callable[[], list[str]]  # of scripts/ocr/try_model.py; it may first build the env
    cores: int


@dataclass
class Trial:
    record: dict[str, Any]  # for report.json
    fits: dict[str, dict[str, Any]] = field(default_factory=dict)  # by variant
    readings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by variant
    time_steps: dict[str, int] = field(default_factory=dict)  # by split
    transformed: list[str] = field(default_factory=list)  # splits whose own transforms were run
    paddle: str | None = None  # its version
    paddle_file: str | None = None


def check_model(
    context: Context, data: DataCheck, weights: list[Inspected], runner: Runner
) -> Trial:
    findings = context.findings
    with findings.catching("model"):
        if reason := _why_not_checked(context, data):
            return unchecked(reason, findings)
        folder = context.built.parent / "trial"
        return _try(prepare_trial(context, data, weights, folder), folder, runner, context)
    return unchecked("see the errors", findings)


def unchecked(reason: str, findings: Findings) -> Trial:
    findings.skip("model", reason)
    return Trial({"checked": False, "reason": f"model not checked: {reason}"})


def _why_not_checked(context: Context, data: DataCheck) -> str | None:
    settings = context.settings
    if not settings.check_model:
        return "check_model is off"
    if settings.checkout is None and not is_crnn(context.document):
        return "this architecture needs your PaddleOCR folder, as `checkout`"
    if settings.checkout and not (settings.checkout / "ppocr" / "modeling").is_dir():
        context.findings.fall_short(
            "model",
            f"{settings.checkout} has no ppocr/modeling. Name a clone of PaddleOCR as `checkout`; "
            "its pip package has no models.",
        )
        return "the checkout has no models"
    if data.reads_text and not data.characters:
        return "without a dictionary, its size is not known"
    return None


def _try(prepared: Prepared, folder: Path, runner: Runner, context: Context) -> Trial:
    request, findings = prepared.request, context.findings
    ranks = min(context.settings.ranks, MOST_RANKS) if request.steps else 1
    write_params(folder / REQUEST, request)
    try:
        answers = run_ranks(runner.command(), folder, ranks, runner.cores)
    except UserError as error:
        findings.fall_short("model", error.message)
        return unchecked("its process gave no answer", findings)
    answer = answers[0]
    if "failure" in answer and answer["phase"] not in _PHASES:
        return _without_imports(answer, context)
    trial = _measured(answer, prepared)
    record = trial.record
    record |= {"checked": True, "built_by": "the checkout" if request.checkout else "tensormill"}
    record |= {"parameters": answer.get("parameters"), "ranks": ranks, "losses": []}
    if runs := [one["training"] for one in answers if "training" in one]:
        _report_training(runs, findings)
        record["batch_shape"] = runs[0]["batch_shape"]
        record["losses"] = [
            [x if math.isfinite(x) else None for x in run["losses"]] for run in runs
        ]
    if "failure" in answer:
        record["failure"] = answer["failure"]
        hint = ""
        if request.checkout and not context.settings.python:
            hint = f" (This was Paddle {trial.paddle}. To try your own, give `python`.)"
        findings.error("model", f"the model {_PHASES[answer['phase']]}: {answer['failure']}{hint}")
    elif not request.steps:
        findings.skip("model", "it was built, but Train gave it no samples that are known here")
    elif request.checkout:
        trial.transformed = ["Train"] + ["Eval"] * request.evaluates
    elif untried := untried_names(context.document):
        findings.skip("config", f"only a `checkout` can try {examples(untried)}")
    record["evaluated"] = "Eval" in trial.transformed
    return trial


def _without_imports(answer: dict[str, Any], context: Context) -> Trial:
    reason = f"{'Paddle' if answer['phase'] == 'start' else 'the checkout'} does not import"
    env, remedy = (
        "tensormill's Paddle env",
        "Name the Python that you train with as `python` (--python).",
    )
    if context.settings.python:
        env = str(context.settings.python)
        remedy = "Install what it lacks there, or name the Python that you train with."
    context.findings.fall_short("model", f"{reason} in {env} ({answer['failure']}). {remedy}")
    return unchecked(reason, context.findings)


def _measured(answer: dict[str, Any], prepared: Prepared) -> Trial:
    trial = Trial({}, paddle=answer["paddle"], paddle_file=answer["paddle_file"])
    for name, variant in prepared.request.variants.items():
        facts, dictionary = answer.get(name, {}), prepared.dictionaries[name]
        if variant.weights and facts:
            slots = {key: Slot(tuple(shape), one) for key, (shape, one) in facts["slots"].items()}
            trial.fits[name] = fit_of(slots, offered_shapes(slots, variant.weights))
        if dictionary and (paths := facts.get("paths")):
            texts = [decoded(best, chances, dictionary.classes) for best, chances in paths]
            trial.readings[name] = summed_up(prepared.labels, texts)
            trial.time_steps[prepared.words_split] = len(paths[0][0])
    if in_training := answer.get("training", {}).get("time_steps"):
        trial.time_steps["Train"] = in_training
    return trial


def _report_training(runs: list[dict[str, Any]], findings: Findings) -> None:
    losses = [loss for run in runs for loss in run["losses"]]
    if not all(map(math.isfinite, losses)):
        findings.error("model", "the loss is not finite. Check the weights and the learning rate.")
    elif not any(losses) or not any(run["has_gradient"] for run in runs):
        findings.error(
            "model",
            "the loss or its gradient is 0, so nothing is learnt. Check that the labels fit the "
            "model's time steps, and that not every layer is frozen.",
        )
    elif len({run["digest"] for run in runs}) > 1:
        findings.error("model", "under DataParallel the ranks end with different weights.")
