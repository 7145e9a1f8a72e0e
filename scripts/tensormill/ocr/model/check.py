"""Running a trial of the model, and reporting what it showed.

Its ranks are processes of their own, as Paddle can crash or hang.
"""

import math
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from pydantic import TypeAdapter, ValidationError

from tensormill.core import console
from tensormill.core.errors import UserError
from tensormill.core.home import workflow_root
from tensormill.core.phrases import examples
from tensormill.core.records import read_json
from tensormill.ocr.architectures import is_crnn, untried_names
from tensormill.ocr.context import Findings, PreflightContext
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.model.preparation import MAX_RANKS, PreparedTrial, prepare_trial
from tensormill.ocr.trial.protocol import REQUEST_FILE, TrainingSteps, TrialAnswer, answer_path
from tensormill.ocr.weights.files import write_params
from tensormill.ocr.weights.inspection import InspectedWeights
from tensormill.ocr.weights.loading import (
    WeightFit,
    WordReadings,
    fit_of,
    greedy_ctc,
    offered_shapes,
    readings_of,
)

MAX_MINUTES = 15
_LOGGED_LINES = 200  # of each rank
_MODEL_FAILURES = {
    "build": "does not build",
    "run": "builds, but does not run",
    "train": "builds, but a training step fails",
    "evaluate": "fails in its first evaluation",
}

PaddlePython = Callable[[], Path]  # of tensormill's Paddle env, which it may first have to build


class ModelReport(TypedDict, total=False):
    """Which keys it has depends on how far the trial came."""

    checked: bool
    reason: str
    built_by: str
    parameters: int | None
    ranks: int
    losses: list[list[float | None]]  # of each rank; None for one that is not finite
    batch_shape: list[int]
    failure: str
    evaluated: bool


@dataclass
class ModelCheck:
    report: ModelReport
    fits: dict[str, WeightFit] = field(default_factory=dict)  # by variant
    readings: dict[str, WordReadings] = field(default_factory=dict)  # by variant
    time_steps: dict[str, int] = field(default_factory=dict)  # by split
    transformed: list[str] = field(default_factory=list)  # splits whose own transforms were run
    paddle_version: str | None = None
    module_files: list[str] = field(default_factory=list)  # that its process imported


def check_model(
    context: PreflightContext,
    data: DataCheck,
    weights: list[InspectedWeights],
    paddle_python: PaddlePython,
) -> ModelCheck:
    findings = context.findings
    with findings.catching("model"):
        reason = _why_not_checked(context, data)
        if reason:
            return unchecked(reason, findings)
        folder = context.built.parent / "trial"
        trial = prepare_trial(context, data, weights, folder)
        ranks = min(context.settings.ranks, MAX_RANKS) if trial.request.steps else 1
        write_params(folder / REQUEST_FILE, trial.request)
        try:
            command = _command(context.settings.python, paddle_python)
            answers = _run_ranks(command, folder, ranks, context.cores)
        except UserError as error:
            findings.cannot_check("model", error.message)
            return unchecked("its process gave no answer", findings)
        return _report(answers, trial, ranks, context)
    return unchecked("see the errors", findings)  # reached only after an error


def unchecked(reason: str, findings: Findings) -> ModelCheck:
    findings.skip("model", reason)
    return ModelCheck(ModelReport(checked=False, reason=f"model not checked: {reason}"))


def _why_not_checked(context: PreflightContext, data: DataCheck) -> str | None:
    settings = context.settings
    if not settings.check_model:
        return "check_model is off"
    if settings.checkout is None and not is_crnn(context.document):
        return "this architecture needs your PaddleOCR folder, as `checkout`"
    if settings.checkout and not (settings.checkout / "ppocr" / "modeling").is_dir():
        context.findings.cannot_check(
            "model",
            f"{settings.checkout} has no ppocr/modeling. Name a clone of PaddleOCR as `checkout`; "
            "its pip package has no models.",
        )
        return "the checkout has no models"
    if data.reads_text and not data.dictionaries:
        return "without a dictionary, its size is not known"
    return None


def _report(
    answers: list[TrialAnswer], trial: PreparedTrial, ranks: int, context: PreflightContext
) -> ModelCheck:
    request = trial.request
    findings = context.findings
    answer = answers[0]
    if answer.failure is not None and answer.phase not in _MODEL_FAILURES:
        return _report_failed_import(answer, context)
    report = ModelReport(
        checked=True,
        built_by="the checkout" if request.checkout else "tensormill",
        parameters=answer.parameters,
        ranks=ranks,
        losses=[],
    )
    check = ModelCheck(report, paddle_version=answer.paddle_version)
    check.module_files = answer.module_files
    _add_measurements(check, answer, trial)
    runs = [each.training for each in answers if each.training]
    if runs:
        _report_training(runs, findings)
        report["batch_shape"] = runs[0].batch_shape
        for run in runs:
            report["losses"].append([loss if math.isfinite(loss) else None for loss in run.losses])
    if answer.failure is not None:
        report["failure"] = answer.failure
        message = f"the model {_MODEL_FAILURES[answer.phase]}: {answer.failure}"
        if request.checkout and not context.settings.python:
            message += (
                f" (This was Paddle {answer.paddle_version}. To try your own, give `python`.)"
            )
        findings.error("model", message)
    elif not request.steps:
        findings.skip("model", "it was built, but Train gave it no samples that are known here")
    elif request.checkout:
        check.transformed = ["Train", "Eval"] if request.evaluates else ["Train"]
    else:
        untried = untried_names(context.document)
        if untried:
            findings.skip("config", f"only a `checkout` can try {examples(untried)}")
    report["evaluated"] = "Eval" in check.transformed
    return check


def _report_failed_import(answer: TrialAnswer, context: PreflightContext) -> ModelCheck:
    what = "Paddle" if answer.phase == "start" else "the checkout"
    reason = f"{what} does not import"
    if context.settings.python:
        env = str(context.settings.python)
        remedy = "Install what it lacks there, or name the Python that you train with."
    else:
        env = "tensormill's Paddle env"
        remedy = "Name the Python that you train with as `python` (--python)."
    context.findings.cannot_check("model", f"{reason} in {env} ({answer.failure}). {remedy}")
    return unchecked(reason, context.findings)


def _add_measurements(check: ModelCheck, answer: TrialAnswer, trial: PreparedTrial) -> None:
    for name, variant in trial.request.variants.items():
        if variant.weights and name in answer.tensors:
            tensors = answer.tensors[name]
            check.fits[name] = fit_of(tensors, offered_shapes(tensors, variant.weights))
        dictionary = trial.dictionaries[name]
        paths = answer.paths.get(name)
        if dictionary and paths:
            texts = [
                greedy_ctc(path.classes, path.probabilities, dictionary.classes) for path in paths
            ]
            check.readings[name] = readings_of(trial.labels, texts)
            check.time_steps[trial.words_split] = len(paths[0].classes)
    if answer.training and answer.training.time_steps:
        check.time_steps["Train"] = answer.training.time_steps


def _report_training(runs: list[TrainingSteps], findings: Findings) -> None:
    losses = [loss for run in runs for loss in run.losses]
    if not all(map(math.isfinite, losses)):
        findings.error("model", "the loss is not finite. Check the weights and the learning rate.")
    elif not any(losses) or not any(run.has_gradient for run in runs):
        findings.error(
            "model",
            "the loss or its gradient is 0, so nothing is learnt. Check that the labels fit the "
            "model's time steps, and that not every layer is frozen.",
        )
    elif len({run.digest for run in runs}) > 1:
        findings.error("model", "under DataParallel the ranks end with different weights.")


def _command(users_python: Path | None, paddle_python: PaddlePython) -> list[str]:
    # Only our env is kept from the packages of `pip install --user`: the user's may rely on them.
    python = [str(users_python)] if users_python else [str(paddle_python()), "-s"]
    # -B keeps Python from writing bytecode into the user's checkout.
    return python + ["-B", str(workflow_root() / "scripts/launch.py"), "ocr/try_model.py"]


def _run_ranks(command: list[str], folder: Path, ranks: int, cores: int) -> list[TrialAnswer]:
    """Each rank's answer; after a failure, only that of the rank that failed."""
    addresses = _free_addresses(ranks + 1) if ranks > 1 else []
    with ExitStack() as stack:
        processes = []
        for rank in range(ranks):
            process = subprocess.Popen(
                command + [str(folder), str(rank), str(ranks)],
                cwd=folder,
                env=_environment(rank, addresses, threads=max(cores // ranks, 1)),
                stdin=subprocess.PIPE,
                stdout=stack.enter_context(_log(folder, rank).open("wb")),
                stderr=subprocess.STDOUT,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            processes.append(process)
        try:
            return _wait_for_answers(processes, folder)
        finally:
            for rank in range(ranks):
                for line in _logged_lines(folder, rank)[-_LOGGED_LINES:]:
                    console.to_log(f"rank {rank}: {line}")


def _wait_for_answers(processes: list[subprocess.Popen[bytes]], folder: Path) -> list[TrialAnswer]:
    deadline = time.monotonic() + 60 * MAX_MINUTES
    while time.monotonic() < deadline:
        answers = []
        for rank, process in enumerate(processes):
            status = process.poll()
            if answer_path(folder, rank).exists():
                answer = _read_answer(answer_path(folder, rank))
                if answer.failure is not None:
                    return [answer]
                answers.append(answer)
            elif status is not None:
                last = " ".join(_logged_lines(folder, rank)[-3:])[-300:]
                raise UserError(
                    f"the model check ended with status {status}. It needs Python 3.7 or later, "
                    f"enough memory, and a CPU with AVX. Its last words: {last or 'none'}"
                )
        if len(answers) == len(processes):
            return answers
        time.sleep(0.05)
    raise UserError(f"the model check did not end in {MAX_MINUTES} minutes. Lower `steps`.")


def _read_answer(path: Path) -> TrialAnswer:
    try:
        return TypeAdapter(TrialAnswer).validate_python(read_json(path))
    except ValidationError:
        raise UserError(
            "the model's outputs have another form than those of PaddleOCR's own models, so they "
            "cannot be judged. Turn check_model off to run the other checks."
        ) from None


def _environment(rank: int, addresses: list[str], threads: int) -> dict[str, str]:
    """`addresses` has one for each rank and then the master's, or none for a single rank."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PADDLE_")
    }
    variables["OMP_NUM_THREADS"] = str(threads)
    variables["CUDA_VISIBLE_DEVICES"] = ""
    variables["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it goes online
    if not addresses:
        return variables
    *endpoints, master = addresses
    return variables | {
        "PADDLE_DISTRI_BACKEND": "gloo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PADDLE_MASTER": master,
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_CURRENT_ENDPOINT": endpoints[rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }


def _free_addresses(count: int) -> list[str]:
    addresses = []
    with ExitStack() as stack:  # each stays bound until all are chosen, so that they differ
        for _ in range(count):
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            host, port = server.getsockname()
            addresses.append(f"{host}:{port}")
    return addresses


def _log(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.log"


def _logged_lines(folder: Path, rank: int) -> list[str]:
    return _log(folder, rank).read_text("utf-8", "replace").splitlines()
