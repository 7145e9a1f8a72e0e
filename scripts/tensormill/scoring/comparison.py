"""A score beside the one that it is set against: their outputs, their answers and their measure."""

from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring import verdict
from tensormill.scoring.agreement import Agreement
from tensormill.scoring.catalog import AGREEMENT_MEASURES, LOWER_IS_BETTER, headline
from tensormill.scoring.run import Run
from tensormill.scoring.runners.outputs import Named, in_words, layout_of
from tensormill.scoring.tasks.base import Measures, Result
from tensormill.scoring.tasks.classification import Classification

_FURTHEST = 10


class Comparison:
    def __init__(self, run: Run, other: Run) -> None:
        if run.task.sources != other.task.sources:
            raise UserError(
                f"{run.export.folder} and {other.export.folder} hold different samples, so "
                f"{run.name} cannot be set against {other.name}. See their rejects.tsv."
            )
        self.run, self.other, self._agreement = run, other, Agreement()
        self.has_answers = run.settings["task"] == other.settings["task"] != "tensors"
        self._unlike: list[str] = []

    def add(self, place: int, ours: list[Named]) -> None:
        if not (theirs := self.other.add(place)) or not ours:
            return
        found = [
            self.run.task.comparable(first, self.other.task, second)
            for first, second in zip(ours, theirs, strict=False)
        ]
        if len(ours) == len(theirs) and all(found):
            self._agreement.add(place, [pair for pairs in found for pair in pairs or ()])
        else:
            forms = (in_words(layout_of(one[0].values())) for one in (ours, theirs))
            self._unlike.append(f"{self.run.task.sources[place]}: {' against '.join(forms)}")

    def pairs(self) -> dict[int, tuple[Result, Result]]:
        ours, theirs = self.run.task.results, self.other.task.results
        return {unit: (one, theirs[unit]) for unit, one in ours.items() if unit in theirs}

    def add_to(self, score: dict[str, Any], measures: Measures) -> None:
        run, other = self.run, self.other
        against: dict[str, Any] = {"name": other.name}
        self.cosines = self._agreement.cosines()
        if self._unlike and not self.has_answers:
            raise UserError(
                f"{run.name} and {other.name} have outputs of other shapes. Check `output` and "
                "`shapes`:",
                self._unlike,
            )
        if not (self.cosines or self._unlike):
            raise UserError(
                f"{run.name} and {other.name} have no {run.export.noun} in common. Run more."
            )
        if self._unlike:
            images = counted(len(self._unlike), run.export.noun)
            score["notes"].append(f"no cosine for {images}, as in {self._unlike[0]}")
        if self.has_answers:
            against |= self._difference(measures)
        if self.cosines:
            against |= self._agreement.figures()
            furthest = sorted(self.cosines, key=self.cosines.__getitem__)[:_FURTHEST]
            against["worst"] = list(map(self._furthest, furthest))
            is_near = 2 * against.get("difference", 0) > -against.get("value", 0)
            if against.get("measure") in LOWER_IS_BETTER:
                is_near = 2 * against.get("difference", 0) < 1 - against.get("value", 0)
            scores_well = is_near and not run.task.is_at_chance(measures)
            if mix_up := self._agreement.mix_up(run.task.sources, other.name, scores_well):
                score["failures"].append(mix_up)
        if score["task"] == "tensors":
            score |= {name: against[name] for name in AGREEMENT_MEASURES}
        if other.left_out:
            score |= {"partial": True, "left_out": len({*run.left_out, *other.left_out})}
        score["against"] = against

    def _furthest(self, place: int) -> dict[str, Any]:
        source, label, _ = self.run.export.originals[place]
        entry = {"source": source, "label": label, "cosine": self.cosines[place]}
        for key, task in (("top1", self.run.task), ("their_top1", self.other.task)):
            if isinstance(task, Classification):
                entry[key] = int(task.ranking[place, 0])
        return entry

    def _difference(self, measures: Measures) -> dict[str, Any]:
        ours, theirs, pairs = self.run.task, self.other.task, self.pairs()
        name, units = (
            headline(self.run.settings["task"], self.run.export.manifest.stage),
            list(pairs),
        )
        changed = sum(first.answer != second.answer for first, second in pairs.values())
        figures: dict[str, Any] = {"measure": name, "count": len(units), "changed": changed}
        if not units:
            return figures
        if isinstance(ours, Classification):
            figures["top1_agreement"] = (len(units) - changed) / len(units)
            figures["softmax_applied"] = ours.softmax_applied
        own = measures[name] if len(units) == len(ours.results) else ours.measures(units)[name]
        if own is not None and (value := theirs.measures(units)[name]) is not None:
            gap, margin = own - value, verdict.margin(ours, theirs, units, name)
            figures |= {"value": value, "difference": gap}
            figures["interval"] = None if margin is None else [gap - margin, gap + margin]
        return figures

    def write_changes(self, path: Path) -> None:
        if self.has_answers:
            rows = (
                (path_cell(ours.name), ours.truth, theirs.answer, ours.answer)
                for ours, theirs in self.pairs().values()
                if ours.answer != theirs.answer
            )
            write_table(path, ("source", "truth", "their_answer", "answer"), rows)
