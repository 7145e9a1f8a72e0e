"""A preflight's verdict, as report.json holds it and in a few lines of text."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from tensormill.core.console import say, to_log, to_terminal
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples, printable
from tensormill.ocr.context import Area, Finding, Findings, Gap
from tensormill.ocr.data.check import SplitReport
from tensormill.ocr.data.outcome import ALTERED, DROPPED, IMPOSSIBLE, USED
from tensormill.ocr.dictionary import DictionaryReport
from tensormill.ocr.model.check import ModelReport
from tensormill.ocr.result import FIXED, FIXED_CONFIG, REPORT_JSON
from tensormill.ocr.splits import Batches
from tensormill.ocr.weights.inspection import WeightFileReport
from tensormill.ocr.weights.loading import WeightFit, WeightsReport, WordReadings, percent

_MAX_ON_TERMINAL = 12  # warnings, and repairs

Fact = tuple[str, str]  # a title and its text


@dataclass(kw_only=True)
class PreflightReport:
    """The fields are the keys of report.json."""

    passed: bool = False
    verdict: str = ""
    not_checked: list[Gap] = field(default_factory=list)
    errors: list[Finding] = field(default_factory=list)
    warnings: list[Finding] = field(default_factory=list)
    repairs: list[str] = field(default_factory=list)
    config: dict[str, str]
    data: dict[str, SplitReport] = field(default_factory=dict)
    batches: dict[str, Batches] = field(default_factory=dict)
    dictionary: DictionaryReport | None = None
    weights: WeightsReport | None = None
    model: ModelReport = field(default_factory=ModelReport)
    files: list[str] = field(default_factory=list)

    def conclude(self, findings: Findings, is_strict: bool) -> None:
        self.not_checked = sorted(findings.gaps, key=_area_order)
        areas = _joined(list(dict.fromkeys(gap.area for gap in self.not_checked)))
        if is_strict and self.not_checked and not findings.errors and not findings.unmet:
            first_area = self.not_checked[0].area
            findings.cannot_check(first_area, f"`strict` is on, with {areas} not checked.")
        self.errors = sorted(findings.errors + findings.unmet, key=_area_order)
        self.warnings = sorted(findings.warnings, key=_area_order)
        self.repairs = findings.repairs
        self.passed = not self.errors
        self.verdict = "PASSED" if self.passed else "FAILED"
        if self.not_checked and not findings.errors:
            self.verdict += f" ({areas} not checked)"

    def forget_repairs(self) -> None:
        """For checks that ended before fixed/ was written."""
        self.repairs = []
        self.errors = [replace(error, repaired=False) for error in self.errors]
        self.warnings = [replace(warning, repaired=False) for warning in self.warnings]


def _area_order(finding: Finding | Gap) -> int:
    return get_args(Area).index(finding.area)


def _joined(words: list[str]) -> str:
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def summary_text(report: PreflightReport) -> str:
    lines = [report.verdict] + _body(report) + _listed("errors:", _messages(report.errors))
    return "".join(f"{printable(line)}\n" for line in lines)


def give_verdict(report: PreflightReport, out: Path) -> None:
    """Print it, and raise a UserError if the preflight failed."""
    to_terminal(f"Preflight in {out}", *_body(report, _MAX_ON_TERMINAL))
    to_log(*_body(report))
    fixed_config = out / FIXED / FIXED_CONFIG
    if report.passed:
        text = report.verdict
        if report.warnings:
            text += f", with {counted(len(report.warnings), 'warning')}"
        text += "."
        if report.repairs:
            text += f" For the repairs, train with {fixed_config}."
        say(text)
        return
    if report.verdict == "FAILED":
        cause = "training would stop, or would not learn as meant"
    else:
        cause = "it could not check all that it was asked to"
    if all(error.repaired for error in report.errors):
        remedy = f"{fixed_config} has the repairs."
    else:
        remedy = f"See {out / REPORT_JSON}."
    raise UserError(f"the preflight {report.verdict}: {cause}. {remedy}", _messages(report.errors))


def _body(report: PreflightReport, max_items: int | None = None) -> list[str]:
    lines = [f"  {title:8} {text}" for title, text in _facts(report)]
    lines += [f"{gap.area} not checked: {gap.message}" for gap in report.not_checked]
    lines += _listed("warnings:", _messages(report.warnings), max_items)
    lines += _listed("repairs in fixed/:", report.repairs, max_items)
    return lines


def _listed(title: str, items: list[str], max_items: int | None = None) -> list[str]:
    if not items:
        return []
    shown = items[:max_items]
    lines = [title] + [f"  {item}" for item in shown]
    if len(shown) < len(items):
        lines.append(f"  and {len(items) - len(shown):,} more, in {REPORT_JSON}")
    return lines


def _messages(findings: list[Finding]) -> list[str]:
    return [
        f"{finding.message} [repaired]" if finding.repaired else finding.message
        for finding in findings
    ]


def _facts(report: PreflightReport) -> list[Fact]:
    facts = [("config", _config_text(report))]
    for name, split in report.data.items():
        facts.append((name, _split_text(split, report.batches.get(name))))
    if report.weights:
        facts += _weight_facts(report.weights)
    if report.model["checked"]:
        facts.append(("model", _model_text(report.model)))
    return facts


def _config_text(report: PreflightReport) -> str:
    config = report.config
    facts = [config[key] for key in ("model_type", "algorithm") if config.get(key)]
    if report.dictionary and report.dictionary.classes:
        facts.append(counted(report.dictionary.classes, "class", "classes"))
    return f"{config['file']}: {', '.join(facts)}" if facts else config["file"]


def _split_text(split: SplitReport, batches: Batches | None) -> str:
    counts = {
        USED: split.used,
        ALTERED: split.altered,
        IMPOSSIBLE: split.impossible,
        DROPPED: split.dropped,
    }
    text = counted(split.lines, "line")
    if split.lines:
        verdicts = [f"{count:,} {verdict}" for verdict, count in counts.items() if count]
        text += f": {', '.join(verdicts)}"
    if not batches:
        return text
    if batches.samples != split.lines:
        text += f"; {batches.samples:,} drawn an epoch"
    sizes = "/".join(map(str, dict.fromkeys(batches.sizes)))
    text += f"; {counted(batches.per_rank, 'batch', 'batches')} of {sizes}"
    if batches.ranks > 1:
        text += f" on each of {batches.ranks} ranks"
    return text


def _weight_facts(weights: WeightsReport) -> list[Fact]:
    facts = [("weights", _weight_file_text(file)) for file in weights.files]
    if not weights.named:
        facts.append(("weights", "none: training starts from scratch"))
    if weights.fit:
        facts.append(("loaded", _fit_text(weights.fit)))
    if weights.reading:
        facts.append(("reads", _reading_text(weights.reading)))
    if weights.fit_once_fixed:
        facts.append(("loaded", f"once fixed, {_fit_text(weights.fit_once_fixed)}"))
    if weights.reading_once_fixed:
        facts.append(("reads", f"once fixed, {_reading_text(weights.reading_once_fixed)}"))
    return facts


def _weight_file_text(file: WeightFileReport) -> str:
    facts = [counted(file.tensors, "tensor")]
    facts += [name for name in file.types if name.endswith("float16")]
    if file.epoch is not None:
        facts.append(f"epoch {file.epoch}")
    for metric, value in file.best.items():
        if metric in ("acc", "hmean"):
            facts.append(f"best {metric} {value:.3f}")
    return f"{file.file}: {', '.join(facts)}"


def _fit_text(fit: WeightFit) -> str:
    parts = ", ".join(f"{name} {percent(part.share)}" for name, part in fit.parts.items())
    return f"{fit.loaded} of {fit.of} tensors: {parts}"


def _reading_text(reading: WordReadings) -> str:
    text = f"{reading.exact} of {counted(reading.images, 'image')} exactly"
    wrong = [word for word in reading.samples if word.read != word.label]
    if wrong:
        text += "; " + examples([f"{word.label!r} as {word.read!r}" for word in wrong[:2]])
    return text


def _model_text(model: ModelReport) -> str:
    if model["parameters"] is None:
        return "does not build"
    text = f"built by {model['built_by']}, {model['parameters']:,} parameters"
    if not model["losses"]:
        return f"{text}; no training step taken"
    losses = model["losses"][0]  # of the first rank
    text += f"; {counted(len(losses), 'step')}"
    if model["ranks"] > 1:
        text += f" on {model['ranks']} ranks"
    text += f", loss {_loss_text(losses[0])} to {_loss_text(losses[-1])}"
    if model["evaluated"]:
        text += "; 1 batch evaluated"
    return text


def _loss_text(loss: float | None) -> str:
    return "not finite" if loss is None else f"{loss:.3g}"
