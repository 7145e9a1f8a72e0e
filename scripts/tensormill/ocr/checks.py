"""The order of the checks, and the report that they add up to."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from tensormill.core.tables import write_table
from tensormill.ocr.configs.document import lookup
from tensormill.ocr.configs.load import PaddleConfig, load_config
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.databases import DATA_FILE
from tensormill.ocr.data.scan import COLUMNS
from tensormill.ocr.findings import Area, Finding, Findings
from tensormill.ocr.model.check import Runner, Trial, try_model, unchecked, why_not_checked
from tensormill.ocr.model.preparation import prepare_trial
from tensormill.ocr.paths import Locator
from tensormill.ocr.repairs.config import write_fixed
from tensormill.ocr.settings import LINES, Settings
from tensormill.ocr.weights.inspection import Inspected, inspect_weights
from tensormill.ocr.weights.loading import report_loading
from tensormill.ocr.weights.sources import weight_keys


@dataclass
class Checked:
    report: dict[str, Any]
    locator: Locator
    image_digests: dict[str, str] = field(default_factory=dict)  # of each split's images, in order
    also_read: list[str] = field(default_factory=list)  # images and databases
    versions: dict[str, str] = field(default_factory=dict)


def run_checks(settings: Settings, runner: Runner, built: Path, out: Path) -> Checked:
    """Fill `built`. Its parent is scratch space. What is wrong goes into the report."""
    findings = Findings()
    locator = Locator(settings.root, settings.checkout, findings)
    report: dict[str, Any] = {
        "config": {"file": locator.shown(locator.note(settings.config))},
        "data": {},
        "batches": {},
        "dictionary": None,
        "weights": None,
        "model": unchecked("an earlier check failed").record,
    }
    checked = Checked(report, locator)
    write_table(built / LINES, COLUMNS, ())
    with findings.catching("config"):
        config = load_config(settings, findings)
        context = Context(settings, config.document, locator, findings, built, out, runner.cores)
        context.fixed.now.mkdir()
        _check(config, context, runner, checked)
    checked.report = {
        "passed": not findings.errors,
        "errors": _by_area(findings.errors),
        "warnings": _by_area(findings.warnings),
        "repairs": findings.repairs,
        **report,
    }
    return checked


def _check(config: PaddleConfig, context: Context, runner: Runner, checked: Checked) -> None:
    report = checked.report
    for key in ("model_type", "algorithm"):
        report["config"][key] = str(lookup(config.document, "Architecture", key) or "")
    data = DataCheck(context)
    weights = inspect_weights(context, data.characters)
    trial, labels = _trial(context, data, weights, runner)
    data.use_time_steps(_time_steps(trial.answer))
    report |= data.report()
    report["model"] = trial.record
    report["weights"] = report_loading(weights, trial.answer, labels, context)
    report["weights"]["named"] = any(weight_keys(config.document, context.findings))
    write_fixed(config, data, weights, context)

    checked.image_digests = {
        name: one.images.hexdigest() for name, one in data.scan.tallies.items()
    }
    databases = (p for one in data.datasets.values() if one.split.is_lmdb for p in one.parts)
    checked.also_read = data.scan.outside + [str(p.file.path / DATA_FILE) for p in databases]
    checked.versions = {"paddle": trial.answer["paddle"]} if trial.answer else {}


def _trial(
    context: Context, data: DataCheck, weights: list[Inspected], runner: Runner
) -> tuple[Trial, list[str]]:
    """With the labels of the words that it read."""
    with context.findings.catching("model"):
        if reason := why_not_checked(context.document, context.settings):
            return unchecked(reason), []
        folder, ranks = context.built.parent / "trial", context.settings.ranks
        request = prepare_trial(context, data, weights, folder)
        trial = try_model(request, folder, ranks, runner, context.findings)
        return trial, [label for _, label in request.words]
    return unchecked("see the errors"), []


def _time_steps(answer: dict[str, Any]) -> dict[str, int]:
    measured = dict(lookup(answer, "given", "time_steps") or {})
    if in_training := lookup(answer, "training", "time_steps"):
        measured["Train"] = in_training
    return measured


def _by_area(findings: list[Finding]) -> list[dict[str, Any]]:
    ordered = sorted(findings, key=lambda one: get_args(Area).index(one.area))
    return list(map(asdict, ordered))
