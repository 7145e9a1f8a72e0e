"""The order of the checks, and the report that they add up to."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from tensormill.core.tables import write_table
from tensormill.ocr.configs.document import lookup
from tensormill.ocr.configs.load import PaddleConfig, load_config
from tensormill.ocr.configs.lookalikes import OtherConfigError
from tensormill.ocr.context import Context
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.databases import DATA_FILE
from tensormill.ocr.data.scan import COLUMNS
from tensormill.ocr.findings import Area, Finding, Findings, Gap
from tensormill.ocr.model.check import Runner, check_model, unchecked
from tensormill.ocr.paths import Locator
from tensormill.ocr.repairs.config import write_fixed
from tensormill.ocr.settings import LINES, Settings
from tensormill.ocr.transforms.check import check_transforms
from tensormill.ocr.weights.inspection import inspect_weights
from tensormill.ocr.weights.loading import report_loading
from tensormill.ocr.weights.sources import weight_keys

_ENDED_EARLY = "the config could not be used"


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
        "model": None,
    }
    checked = Checked(report, locator)
    write_table(built / LINES, COLUMNS, ())
    with findings.catching("config"):
        if config := _load(settings, findings):
            context = Context(
                settings, config.document, locator, findings, built, out, runner.cores
            )
            context.fixed.now.mkdir()
            _check(config, context, runner, checked)
    if report["model"] is None:
        findings.skip("data", _ENDED_EARLY)
        findings.skip("weights", _ENDED_EARLY)
        report["model"] = unchecked(_ENDED_EARLY, findings).record
    checked.report = _verdict(findings, settings.strict) | report
    return checked


def _load(settings: Settings, findings: Findings) -> PaddleConfig | None:
    try:
        return load_config(settings, findings)
    except OtherConfigError as error:
        findings.fall_short("config", error.message)
        findings.skip("config", "it is not one for tools/train.py")
        return None


def _check(config: PaddleConfig, context: Context, runner: Runner, checked: Checked) -> None:
    report, findings = checked.report, context.findings
    for key in ("model_type", "algorithm"):
        report["config"][key] = str(lookup(config.document, "Architecture", key) or "")
    doubts = check_transforms(config.document, findings)
    data = DataCheck(context)
    weights = inspect_weights(context, data.characters)
    trial = check_model(context, data, weights, runner)
    for split, doubt in doubts.items():
        if split not in trial.transformed:
            findings.skip("config", doubt)
    data.use_time_steps(trial.time_steps)
    report |= data.report()
    report["model"] = trial.record
    report["weights"] = report_loading(weights, trial.fits, trial.readings, context)
    report["weights"]["named"] = any(weight_keys(config.document, findings))
    write_fixed(config, data, weights, context)

    checked.image_digests = {
        name: one.images.hexdigest() for name, one in data.scan.tallies.items()
    }
    databases = (p for one in data.datasets.values() if one.split.is_lmdb for p in one.parts)
    checked.also_read = data.scan.outside + [str(p.file.path / DATA_FILE) for p in databases]
    if context.settings.python and trial.paddle_file:  # no fingerprint covers the user's env
        checked.also_read += [str(context.settings.python), trial.paddle_file]
    checked.versions = {"paddle": trial.paddle} if trial.paddle else {}


def _verdict(findings: Findings, is_strict: bool) -> dict[str, Any]:
    gaps = _by_area(findings.gaps)
    *others, last = list(dict.fromkeys(gap["area"] for gap in gaps)) or [""]
    areas = f"{', '.join(others)} and {last}" if others else last
    if is_strict and gaps and not findings.errors + findings.shortfalls:
        findings.fall_short(gaps[0]["area"], f"`strict` is on, with {areas} not checked.")
    errors = findings.errors + findings.shortfalls
    verdict = "FAILED" if errors else "PASSED"
    if gaps and not findings.errors:
        verdict += f" ({areas} not checked)"
    return {
        "passed": not errors,
        "verdict": verdict,
        "not_checked": gaps,
        "errors": _by_area(errors),
        "warnings": _by_area(findings.warnings),
        "repairs": findings.repairs,
    }


def _by_area(findings: Iterable[Finding | Gap]) -> list[dict[str, Any]]:
    ordered = sorted(findings, key=lambda one: get_args(Area).index(one.area))
    return [asdict(one) for one in ordered]
