"""The checks of the data, from the config's dataset sections to what they mean for training."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.ocr.architectures import how_to_gain_steps, is_crnn, time_steps
from tensormill.ocr.context import Findings, PreflightContext
from tensormill.ocr.data import outcome
from tensormill.ocr.data.dataset import DATA_FILE, SplitData
from tensormill.ocr.data.label_rules import ClassRule, LabelRule, TextRule, label_rule
from tensormill.ocr.data.outcome import (
    ALTERED,
    DROPPED,
    IMPOSSIBLE,
    USED,
    VERDICTS,
    FlawedLines,
    SplitTally,
)
from tensormill.ocr.data.scan import DataScan, scan_data
from tensormill.ocr.dictionary import (
    Dictionaries,
    Dictionary,
    DictionaryReport,
    config_dictionary,
    dictionaries_of,
    report_characters,
)
from tensormill.ocr.document import Document
from tensormill.ocr.result import CHARACTERS
from tensormill.ocr.shapes import mend_stacking
from tensormill.ocr.splits import (
    SPLITS,
    Batches,
    batches_of,
    dataset_class,
    image_shape,
    read_split,
    report_batches,
    transforms_of,
)
from tensormill.ocr.transforms import text_encoder

# A bad line calls for another by recursion, which Python ends at 1,000 calls.
_MAX_SWAPS = 980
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
    outcome.RATIO,
)
_MALFORMED = (outcome.BLANK_LINE, outcome.NO_LABEL, outcome.WRONG_DELIMITER, outcome.NOT_UTF8)


@dataclass(frozen=True, kw_only=True)
class SplitReport:
    lines: int
    used: int
    altered: int
    impossible: int
    dropped: int
    in_fixed: int
    time_steps: int | None
    files: list[dict[str, Any]]
    reasons: list[dict[str, Any]]


@dataclass
class DataReport:
    splits: dict[str, SplitReport] = field(default_factory=dict)
    batches: dict[str, Batches] = field(default_factory=dict)
    dictionary: DictionaryReport | None = None


class DataCheck:
    """Making it reads all the data. The report comes later, as the model check may change it."""

    def __init__(self, context: PreflightContext) -> None:
        self._context = context
        self.splits: dict[str, SplitData] = {}
        self.batches: dict[str, Batches] = {}
        self.dictionaries: Dictionaries | None = None
        document = context.document
        names = [name for name in SPLITS if document[name]]

        self.reads_text = is_crnn(document)
        with context.findings.catching("data"):
            if any(text_encoder(transforms_of(document, name)) for name in names):
                self.reads_text = True
        dictionary = None
        if self.reads_text:
            with context.findings.catching("data"):
                dictionary = config_dictionary(context)

        for name in names:
            self._open(name, dictionary)
        self.scan = self._scan()
        for name in self.batches:
            mend_stacking(document, name, self.scan.shapes[name].difference, context.findings)
        if self.reads_text:
            seen = {char for tally in self.scan.tallies.values() for char in tally.characters}
            self.dictionaries = dictionaries_of(dictionary, seen, context)

    def use_time_steps(self, measured: dict[str, int]) -> None:
        """Judge the lines again, if the real model has other time steps than were assumed."""
        is_changed = False
        for name, data in self.splits.items():
            rule = data.rule
            if isinstance(rule, TextRule) and rule.is_ctc and name in measured:
                # The longest label needs this many at worst, so further steps change no verdict.
                enough = 2 * rule.max_length - 1
                assumed = rule.time_steps or enough
                if min(assumed, enough) != min(measured[name], enough):
                    is_changed = True
                data.rule = replace(rule, time_steps=measured[name])
        if is_changed:
            self.scan = self._scan()

    def database_paths(self) -> list[str]:
        """Their files, and the folders in which a further database would be found."""
        paths = []
        for data in self.splits.values():
            if data.split.is_lmdb:
                paths += [folder for folder, _, _ in os.walk(data.split.data_dir)]
                paths += [str(part.file.path / DATA_FILE) for part in data.parts]
        return paths

    def report(self) -> DataReport:
        """Add the findings, and write characters.tsv."""
        context = self._context
        report = DataReport(batches=self.batches)
        for name, data in self.splits.items():
            is_rewritten = self.scan.writers[name].is_rewritten
            _report_rule(data, context.findings)
            _report_tally(data, self.scan.tallies[name], is_rewritten, context)
            report.splits[name] = self._split_report(data)
        for name, batches in self.batches.items():
            report_batches(context.document, name, batches, context.findings)
        if self.dictionaries:
            in_train = self._characters_in("Train")
            report.dictionary = report_characters(
                self.dictionaries, in_train, self._characters_in("Eval"), context.built / CHARACTERS
            )
            unseen = [repr(char) for char in report.dictionary.only_in_eval]
            if unseen and in_train:
                count = counted(len(unseen), "character")
                message = f"Train lacks {count} of Eval: {examples(unseen, 8)}."
                context.findings.warn("data", message)
        return report

    def _characters_in(self, split: str) -> Counter[str]:
        tally = self.scan.tallies.get(split)
        return tally.characters if tally else Counter()

    def _open(self, name: str, dictionary: Dictionary | None) -> None:
        document = self._context.document
        findings = self._context.findings
        with findings.catching("data"):
            if dataset_class(document, name):
                self._read(name, dictionary)
            else:
                kind = document[name]["dataset"]["name"]
                findings.skip("data", f"{name} is a {kind}, which is not known here")
            return
        findings.skip("data", f"{name} could not be read")  # reached only after an error

    def _read(self, name: str, dictionary: Dictionary | None) -> None:
        context = self._context
        split = read_split(context.document, name, context.locator, context.findings)
        shape = image_shape(split.transforms)
        steps = time_steps(context.document, shape, is_training=name == "Train")
        data = SplitData(split, label_rule(split.transforms, dictionary, steps), context.settings)
        self.splits[name] = data
        with context.findings.catching("batches"):
            ranks = context.settings.ranks
            self.batches[name] = batches_of(context.document, name, data.drawn, ranks)

    def _scan(self) -> DataScan:
        return scan_data(list(self.splits.values()), self._context)

    def _split_report(self, data: SplitData) -> SplitReport:
        tally = self.scan.tallies[data.split.name]
        shown = self._context.locator.shown
        return SplitReport(
            lines=tally.verdicts.total(),
            used=tally.verdicts[USED],
            altered=tally.verdicts[ALTERED],
            impossible=tally.verdicts[IMPOSSIBLE],
            dropped=tally.verdicts[DROPPED],
            in_fixed=tally.kept,
            time_steps=data.rule.time_steps if isinstance(data.rule, TextRule) else None,
            files=[
                {"file": shown(part.file.path), "ratio": part.ratio, "drawn": part.drawn}
                for part in data.parts
            ],
            reasons=[
                {"verdict": verdict, "reason": reason, "lines": group.lines, "first": group.where}
                for (verdict, reason), group in tally.flawed.items()
            ],
        )


def _report_rule(data: SplitData, findings: Findings) -> None:
    rule = data.rule
    if type(rule) is LabelRule:
        encoder = next((name for name in data.split.transforms if "Encode" in name), "no encoder")
        reason = f"{data.split.name}'s paths and images were, but not its labels, of {encoder}"
        findings.skip("data", reason)
    elif isinstance(rule, ClassRule) and rule != rule.once_fixed():
        message = "label_list holds numbers, which match no label. Quote them: ['0', '180']."
        findings.warn("config", message, "label_list holds text")


def _report_tally(
    data: SplitData, tally: SplitTally, is_rewritten: bool, context: PreflightContext
) -> None:
    """`is_rewritten` says whether fixed/ has its own copy of the labels."""
    name = data.split.name
    findings = context.findings
    worst_first = sorted(
        tally.flawed.values(), key=lambda group: -VERDICTS.index(group.example.verdict)
    )
    for group in worst_first:
        stays = not is_rewritten or group.example.reason in _STAY_IN_FIXED
        repair = "" if stays else _repair(name, group)
        message = _message(name, group, tally, context.document)
        if group.example.is_fatal:
            findings.error("data", f"{message} Training stops there.", repair)
        elif group.repaired or stays:
            findings.warn("data", message, repair)
        else:  # fixed/ only leaves these lines out, so the warning is not marked as repaired
            findings.warn("data", message)
            findings.repair(repair)
    if "RecConAug" in data.split.transforms and tally.has_reason(*_MALFORMED):
        findings.warn(
            "data",
            f"{name}: with RecConAug, a malformed line also spoils the good ones that draw it.",
            f"{name} has no malformed lines" if is_rewritten else "",
        )
    problem = _why_it_fails(data, tally)
    if problem:
        is_cured = is_rewritten and tally.teaching_once_fixed and data.drawn
        repair = f"{name} has {counted(tally.kept, 'usable line')}" if is_cured else ""
        findings.error("data", f"{name} {problem}", repair)


def _why_it_fails(data: SplitData, tally: SplitTally) -> str | None:
    lines = tally.verdicts.total()
    is_training = data.split.name == "Train"
    if not data.drawn:
        if not is_training:
            return None
        cause = "ratio_list rounds its lines to none" if lines else "it has no lines"
        return f"is empty: {cause}. Training exits 0 without a step."
    if tally.verdicts[DROPPED] == lines:
        return "has no line that can be read, so training ends in a RecursionError."
    if is_training and not tally.teaching:
        return "has no line that teaches anything."
    if is_training and not data.split.has_sizes:  # a bad line is swapped for a random one
        chance = (tally.verdicts[DROPPED] / lines) ** _MAX_SWAPS
        is_too_deep = data.drawn * chance > 0.1
    else:  # it is swapped for the next one
        is_too_deep = tally.longest_dropped_run >= _MAX_SWAPS and not data.split.is_lmdb
    return "drops so many lines that training ends in a RecursionError." if is_too_deep else None


def _message(split: str, group: FlawedLines, tally: SplitTally, document: Document) -> str:
    flaw = group.example
    if flaw.reason == outcome.TOO_LONG:
        remedy = f"The longest has {counted(tally.longest_label, 'character')}."
    elif flaw.reason == outcome.TOO_FEW_STEPS:
        remedy = how_to_gain_steps(document, split)
    else:
        remedy = _REMEDIES.get(flaw.reason, "")
    example = f"{group.where}: {flaw.detail}" if flaw.detail else group.where
    lines = counted(group.lines, "line") + _EFFECTS[flaw.verdict]
    return f"{split}: {lines}, {flaw.reason} ({example}). {remedy}".rstrip()


def _repair(split: str, group: FlawedLines) -> str:
    counts = {"repaired": group.repaired, "left out": group.lines - group.repaired}
    done = ", ".join(f"{counted(count, 'line')} {what}" for what, count in counts.items() if count)
    return f"{split}, {group.example.reason}: {done}"
