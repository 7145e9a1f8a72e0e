"""The checks of the data, from the config's dataset sections to the batches of an epoch."""

from dataclasses import asdict, replace
from typing import Any

from tensormill.core.phrases import counted, examples
from tensormill.ocr.batches import Batches, batches_of, mend_stacking, report_batches
from tensormill.ocr.characters import Characters, characters_of, config_dictionary, describe
from tensormill.ocr.configs.splits import dataset_class, read_split, transforms_of
from tensormill.ocr.context import Context
from tensormill.ocr.data.dataset import Dataset
from tensormill.ocr.data.label_rules import TextRule, label_rule, text_encoder
from tensormill.ocr.data.outcome import VERDICTS
from tensormill.ocr.data.remarks import report_tally
from tensormill.ocr.data.scan import Scan, scan
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.model.family import is_crnn
from tensormill.ocr.settings import CHARACTERS
from tensormill.ocr.time_steps import image_shape, time_steps


class DataCheck:
    """Making it reads all the data. The report comes later, once the model has had its say."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.datasets: dict[str, Dataset] = {}
        self.batches: dict[str, Batches] = {}
        self.scan = Scan()
        self.characters: Characters | None = None
        names = [name for name in ("Train", "Eval") if context.document[name]]
        reads_text = is_crnn(context.document)
        with context.findings.catching("data"):
            reads_text |= any(text_encoder(transforms_of(context.document, one)) for one in names)
        dictionary = None
        with context.findings.catching("data"):
            dictionary = config_dictionary(context) if reads_text else None
        for name in names:
            self._open(name, dictionary)
        self._scan()
        for name in self.batches:
            difference = self.scan.shapes[name].difference
            mend_stacking(context.document, name, difference, context.findings)
        self.reads_text = reads_text
        if reads_text:
            seen = {c for tally in self.scan.tallies.values() for c in tally.characters}
            self.characters = characters_of(dictionary, seen, context)

    def use_time_steps(self, measured: dict[str, int]) -> None:
        """Judge the lines again, if the real model has other time steps than were assumed."""
        is_changed = False
        for name, dataset in self.datasets.items():
            rule = dataset.rule
            if isinstance(rule, TextRule) and rule.is_ctc and name in measured:
                # With steps for the longest label at its worst, no line is impossible either way.
                enough = 2 * rule.longest - 1
                is_changed |= min(rule.time_steps or enough, enough) != min(measured[name], enough)
                dataset.rule = replace(rule, time_steps=measured[name])
        if is_changed:
            self._scan()

    def report(self) -> dict[str, Any]:
        document, findings = self._context.document, self._context.findings
        record: dict[str, Any] = {"data": {}, "batches": {}, "dictionary": None}
        for name, dataset in self.datasets.items():
            tally = self.scan.tallies[name]
            report_tally(dataset, tally, self.scan.writers[name].is_rewritten, self._context)
            record["data"][name] = self._record(dataset)
        for name, batches in self.batches.items():
            report_batches(document, name, batches, findings)
            record["batches"][name] = asdict(batches)
        if self.characters:
            counts = {name: tally.characters for name, tally in self.scan.tallies.items()}
            record["dictionary"] = describe(
                self.characters, counts, self._context.built / CHARACTERS
            )
            if (unseen := record["dictionary"]["only_in_eval"]) and counts.get("Train"):
                shown = examples([repr(one) for one in unseen], 8)
                findings.warn(
                    "data", f"Train lacks {counted(len(unseen), 'character')} of Eval: {shown}."
                )
        return record

    def _open(self, name: str, dictionary: Dictionary | None) -> None:
        document, findings = self._context.document, self._context.findings
        with findings.catching("data"):
            if not dataset_class(document, name):
                kind = document[name]["dataset"]["name"]
                findings.skip("data", f"{name} is a {kind}, which is not known here")
                return
            self._read(name, dictionary)
            return
        findings.skip("data", f"{name} could not be read")

    def _read(self, name: str, dictionary: Dictionary | None) -> None:
        context = self._context
        split = read_split(context.document, name, context.locator, context.findings)
        steps = time_steps(context.document, image_shape(split.transforms), name == "Train")
        dataset = Dataset(split, label_rule(split.transforms, dictionary, steps), context.settings)
        self.datasets[name] = dataset
        with context.findings.catching("batches"):
            ranks = context.settings.ranks
            self.batches[name] = batches_of(context.document, name, dataset.drawn, ranks)

    def _scan(self) -> None:
        self.scan = scan(list(self.datasets.values()), self._context)

    def _record(self, dataset: Dataset) -> dict[str, Any]:
        tally, shown = self.scan.tallies[dataset.split.name], self._context.locator.shown
        return {
            "lines": tally.verdicts.total(),
            **{verdict: tally.verdicts[verdict] for verdict in VERDICTS},
            "in_fixed": tally.kept,
            "time_steps": dataset.rule.time_steps if isinstance(dataset.rule, TextRule) else None,
            "files": [
                {"file": shown(one.file.path), "ratio": one.ratio, "drawn": one.drawn}
                for one in dataset.parts
            ],
            "reasons": [
                {"verdict": verdict, "reason": why, "lines": one.lines, "first": one.where}
                for (verdict, why), one in tally.reasons.items()
            ],
        }
