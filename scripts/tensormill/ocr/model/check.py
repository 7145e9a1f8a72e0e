"""Asking for a trial of the model, and reporting what it showed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import Document
from tensormill.ocr.findings import Findings
from tensormill.ocr.model.family import crnn_spec, is_crnn
from tensormill.ocr.model.launch import run_ranks
from tensormill.ocr.model.request import Request
from tensormill.ocr.settings import Settings

MOST_RANKS = 2  # enough to show that the model works under DataParallel
_PHASES = {
    "build": "does not build",
    "run": "builds, but does not run",
    "train": "builds, but a training step fails",
}


@dataclass(frozen=True)
class Runner:
    command: Callable[[], list[str]]  # of scripts/try_ocr_model.py; it may first build the env
    cores: int


@dataclass
class Trial:
    record: dict[str, Any]  # for report.json
    answer: dict[str, Any] = field(default_factory=dict)  # of rank 0


def why_not_checked(document: Document, settings: Settings) -> str | None:
    if not settings.check_model:
        return "check_model is off"
    if settings.checkout is None and not is_crnn(document):
        return "this architecture needs your PaddleOCR folder, as `checkout`"
    if settings.checkout and not (settings.checkout / "ppocr" / "modeling").is_dir():
        raise UserError(
            f"{settings.checkout} has no ppocr/modeling. Name a clone of PaddleOCR as `checkout`; "
            "its pip package has no models."
        )
    if is_crnn(document) and not settings.checkout:
        crnn_spec(document)
    return None


def unchecked(reason: str) -> Trial:
    return Trial({"checked": False, "reason": f"model not checked: {reason}"})


def try_model(
    request: Request, folder: Path, ranks: int, runner: Runner, findings: Findings
) -> Trial:
    ranks = min(ranks, MOST_RANKS) if request.steps else 1
    request.write(folder)
    answers = run_ranks(runner.command(), folder, ranks, runner.cores)
    answer = answers[0]
    if "failure" in answer and answer["phase"] == "import":
        reason = f"the checkout does not import on Paddle {answer['paddle']} ({answer['failure']})"
        findings.warn("model", f"{reason}. Name a recent, whole clone.")
        if request.checkout and is_crnn(request.variants["given"].document):
            return try_model(replace(request, checkout=None), folder, ranks, runner, findings)
        return unchecked("the checkout does not import")
    builder = "the checkout" if request.checkout else "tensormill"
    record: dict[str, Any] = {"checked": True, "built_by": builder}
    record |= {"parameters": answer.get("parameters"), "ranks": ranks, "losses": []}
    if "failure" in answer:
        record["failure"] = answer["failure"]
        findings.error("model", f"the model {_PHASES[answer['phase']]}: {answer['failure']}")
    elif request.steps:
        runs = [one["training"] for one in answers]
        _report_training(runs, findings)
        record["batch_shape"] = runs[0]["batch_shape"]
        record["losses"] = [
            [x if math.isfinite(x) else None for x in run["losses"]] for run in runs
        ]
    return Trial(record, answer)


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
