"""What a split's tally means for training."""

from tensormill.core.phrases import counted
from tensormill.ocr.configs.document import Document
from tensormill.ocr.context import Context
from tensormill.ocr.data import outcome
from tensormill.ocr.data.dataset import Dataset
from tensormill.ocr.data.label_rules import ClassRule, LabelRule
from tensormill.ocr.data.outcome import ALTERED, DROPPED, IMPOSSIBLE, USED, VERDICTS
from tensormill.ocr.data.tally import Reason, Tally
from tensormill.ocr.findings import Findings
from tensormill.ocr.time_steps import how_to_gain_steps

# A bad line calls for another by recursion, which Python ends at 1,000 calls.
_DEEPEST_SWAP = 980
_EFFECTS = {
    USED: "",
    ALTERED: " altered",
    IMPOSSIBLE: " impossible for CTC",
    DROPPED: " dropped",
}
_GO_ROUND = "PaddleOCR ignores or misdraws such a box. List its corners in order round it."
_REMEDIES = {
    outcome.NOT_UTF8: "If that encoding is wrong, set label_encoding.",
    outcome.CROSSED: _GO_ROUND,
    outcome.ALL_CROSSED: _GO_ROUND,
    outcome.NO_AREA: "Give the corners in pixels, in order round each box.",
    outcome.SHARED: "Evaluation will look better than it is.",
    outcome.ADDRESS: "Download the images, and list their paths.",
    outcome.BOX_OUTSIDE: "Check for resized images and EXIF rotation.",
}
_STAY_IN_FIXED = (
    outcome.SHARED,
    outcome.FLAT,
    outcome.ALL_IGNORED,
    outcome.BOX_OUTSIDE,
    outcome.NO_AREA,
)
_MALFORMED = (outcome.BLANK_LINE, outcome.NO_LABEL, outcome.WRONG_DELIMITER, outcome.NOT_UTF8)


def report_tally(dataset: Dataset, tally: Tally, is_rewritten: bool, context: Context) -> None:
    """`is_rewritten` says whether fixed/ has its own copy of the labels."""
    name, findings = dataset.split.name, context.findings
    _report_rule(dataset, findings)
    for reason in sorted(
        tally.reasons.values(), key=lambda one: -VERDICTS.index(one.first.verdict)
    ):
        stays = not is_rewritten or reason.first.reason in (*_STAY_IN_FIXED, outcome.RATIO)
        repair = "" if stays else _repair(name, reason)
        message = _message(name, reason, tally, context.document)
        if reason.first.is_fatal:
            findings.error("data", f"{message} Training stops there.", repair)
        elif reason.repaired or stays:
            findings.warn("data", message, repair)
        else:  # leaving a line out does not give it back
            findings.warn("data", message)
            findings.repair(repair)
    if "RecConAug" in dataset.split.transforms and any(r in _MALFORMED for _, r in tally.reasons):
        message = (
            f"{name}: with RecConAug, a malformed line also spoils the good ones that draw it."
        )
        findings.warn("data", message, f"{name} has no malformed lines" * is_rewritten)
    if problem := _why_it_fails(dataset, tally):
        is_cured = is_rewritten and tally.teaching_once_fixed and dataset.drawn
        repair = f"{name} has {counted(tally.kept, 'usable line')}" if is_cured else ""
        findings.error("data", f"{name} {problem}", repair)


def _why_it_fails(dataset: Dataset, tally: Tally) -> str:
    lines, is_training = tally.verdicts.total(), dataset.split.name == "Train"
    if not dataset.drawn:
        cause = "ratio_list rounds its lines to none" if lines else "it has no lines"
        return f"is empty: {cause}. Training exits 0 without a step." if is_training else ""
    if tally.verdicts[DROPPED] == lines:
        return "has no line that can be read, so training ends in a RecursionError."
    if is_training and not tally.teaching:
        return "has no line that teaches anything."
    if is_training and not dataset.split.has_sizes:
        is_too_deep = dataset.drawn * (tally.verdicts[DROPPED] / lines) ** _DEEPEST_SWAP > 0.1
    else:  # it takes the next line, not a random one
        is_too_deep = tally.longest_dropped_run >= _DEEPEST_SWAP and not dataset.split.is_lmdb
    return "drops so many lines that training ends in a RecursionError." if is_too_deep else ""


def _report_rule(dataset: Dataset, findings: Findings) -> None:
    rule, name = dataset.rule, dataset.split.name
    if type(rule) is LabelRule:
        encoder = next((one for one in dataset.split.transforms if "Encode" in one), "no encoder")
        findings.skip("data", f"{name}'s paths and images were, but not its labels, of {encoder}")
    elif isinstance(rule, ClassRule) and rule != rule.once_fixed():
        message = "label_list holds numbers, which match no label. Quote them: ['0', '180']."
        findings.warn("config", message, "label_list holds text")


def _message(split: str, reason: Reason, tally: Tally, document: Document) -> str:
    flaw = reason.first
    remedy = _REMEDIES.get(flaw.reason, "")
    if flaw.reason == outcome.TOO_LONG:
        remedy = f"The longest has {counted(tally.longest_label, 'character')}."
    elif flaw.reason == outcome.TOO_FEW_STEPS:
        remedy = how_to_gain_steps(document, split)
    example = f"{reason.where}: {flaw.detail}" if flaw.detail else reason.where
    lines = counted(reason.lines, "line") + _EFFECTS[flaw.verdict]
    return f"{split}: {lines}, {flaw.reason} ({example}). {remedy}".rstrip()


def _repair(split: str, reason: Reason) -> str:
    counts = {"repaired": reason.repaired, "left out": reason.lines - reason.repaired}
    done = ", ".join(f"{counted(count, 'line')} {what}" for what, count in counts.items() if count)
    return f"{split}, {reason.first.reason}: {done}"
