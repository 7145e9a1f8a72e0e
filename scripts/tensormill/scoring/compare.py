"""Runs beside the one that they are set against: their outputs, their answers and their measure."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.core.tables import path_cell, write_table
from tensormill.scoring.agreement import Agreement
from tensormill.scoring.outputs import Named, in_words, layout_of
from tensormill.scoring.pairing import Pairing
from tensormill.scoring.run import Run
from tensormill.scoring.tasks.base import Measures, UnitResult

_FURTHEST = 10
_LOSING_CLASSES = 10
_JACKKNIFE_GROUPS = 10


def score_runs(runs: Sequence[Run], reference: Run | None = None) -> list["Comparison"]:
    """Score all the runs in one pass over the samples. With a reference, compare each with it."""
    comparisons = [Comparison(run, reference) for run in runs] if reference else []
    export = runs[0].export
    count = len(export.originals)
    names = ", ".join(run.name for run in runs)
    for index in Progress(f"scoring {names}", f"{export.noun}s", count).counting(range(count)):
        theirs = reference.add(index) if reference else []
        for number, run in enumerate(runs):
            ours = run.add(index)
            if ours and theirs:
                comparisons[number].add(index, ours, theirs)
    if reference:
        reference.finish()
    for run in runs:
        run.finish()
    for comparison in comparisons:
        comparison.finish()
    return comparisons


class Comparison:
    def __init__(self, run: Run, reference: Run) -> None:
        for own, other in ((run, reference), (reference, run)):
            if not own.task.keeps_outputs and own.task.name != other.task.name:
                raise UserError(
                    f"{own.name} keeps no whole outputs to compare with those of {other.name}. "
                    f"Give both `task: {own.task.name}`."
                )
        if run.task.sources != reference.task.sources:
            raise UserError(
                f"{run.export.folder} and {reference.export.folder} hold different samples, so "
                f"{run.name} cannot be set against {reference.name}. See their rejects.tsv."
            )
        self.run = run
        self.reference = reference
        self.has_answers = run.task.name == reference.task.name and bool(run.task.metrics)
        self.notes: list[str] = []
        self.figures: dict[str, Any] = {"name": reference.name}  # score.json's `against`
        self.pairing = Pairing(run, reference, self.has_answers)
        self.agreement = Agreement()
        self.samples: list[int] = []  # that both have scored
        self._unlike: list[str] = []  # samples whose outputs have other shapes in the two

    def add(self, index: int, ours: list[Named], theirs: list[Named]) -> None:
        """Each has the outputs of one sample's tensors."""
        self.samples.append(index)
        if self.has_answers:
            self.run.task.compare_sample(index, self.reference.task)
        if not self.pairing.has_outputs:
            return
        pairs = self.pairing.parts(index, ours, theirs)
        if pairs and self.pairing.cuts_padding:
            # Results that belong to another sample would be cut to another length than its own.
            starts = self.pairing.parts(index, ours, theirs, self.pairing.common_length)
            self.agreement.add(index, pairs, sketched=starts)
        elif pairs:
            self.agreement.add(index, pairs)
        else:
            own, other = (in_words(layout_of(side[0].values())) for side in (ours, theirs))
            self._unlike.append(f"{self.run.task.sources[index]}: {own} against {other}")

    def finish(self) -> None:
        names = f"{self.run.name} and {self.reference.name}"
        noun = self.run.export.noun
        cosines = self.agreement.cosines()
        if self._unlike and not self.has_answers:
            raise UserError(
                f"{names} have outputs of other shapes. Check `output`, and each one's `shape` "
                "and `layout` in `signature`:",
                self._unlike[:_FURTHEST],
            )
        if not self.samples:
            raise UserError(f"{names} have no {noun} in common. Run more.")
        if not self.pairing.has_outputs:
            self.notes.append("finished detections have no outputs to compare")
        if self._unlike:
            samples = counted(len(self._unlike), noun)
            self.notes.append(f"no cosine for {samples}, as in {self._unlike[0]}")
        if self.has_answers:
            self.figures |= self._difference()
        if cosines:
            self.figures |= self.agreement.figures()
            furthest = sorted(cosines, key=lambda index: cosines[index])[:_FURTHEST]
            self.figures["worst"] = [self._described(index, cosines[index]) for index in furthest]

    def shared_results(self) -> dict[int, tuple[UnitResult, UnitResult]]:
        """Ours and the reference's, for each unit that both have."""
        theirs = self.reference.task.results
        ours = self.run.task.results
        return {unit: (ours[unit], theirs[unit]) for unit in ours if unit in theirs}

    def write_changes(self, path: Path) -> None:
        rows = (
            (path_cell(ours.name), ours.truth, theirs.answer, ours.answer)
            for ours, theirs in self.shared_results().values()
            if ours.answer != theirs.answer
        )
        write_table(path, ("source", "truth", "their_answer", "answer"), rows)

    def keeps(self, share: float) -> bool:
        """Whether the main measure is at least that share as far from its worst as the
        reference's. False if there is no such measure."""
        if "difference" not in self.figures:
            return False
        theirs: float = self.figures["value"]
        ours: float = theirs + self.figures["difference"]
        metric = self.run.task.main_metric
        if metric.is_relative or not metric.has_range:  # so the two are compared by their sizes
            return metric.lead(theirs, ours) <= (1 - share) * max(abs(ours), abs(theirs))
        return metric.lead(ours, metric.worst) >= share * metric.lead(theirs, metric.worst)

    def _described(self, index: int, cosine: float) -> dict[str, Any]:
        source, label, _ = self.run.export.originals[index]
        entry = {"source": source, "label": label, "cosine": cosine}
        entry |= self.run.task.sample_facts(index)
        for key, value in self.reference.task.sample_facts(index).items():
            entry[f"their_{key}"] = value
        return entry

    def _difference(self) -> dict[str, Any]:
        shared = self.shared_results()
        units = list(shared)
        name = self.run.task.main_metric.name
        changed = sum(ours.answer != theirs.answer for ours, theirs in shared.values())
        figures: dict[str, Any] = {"measure": name, "count": len(units)}
        if self.run.task.has_answers:
            figures["changed"] = changed
        if not units:
            return figures
        figures |= self.run.task.compare_answers(changed, len(units))
        measures = self._differences(units)
        figures |= measures.get(name, {}) | {"measures": measures}
        if self.run.task.class_metric:
            figures["classes"] = self._losing_classes(units)
        return figures

    def _losing_classes(self, units: Sequence[int]) -> list[dict[str, Any]]:
        """Those that lost most, each with the reference's value and how far ours is from it."""
        theirs = self.reference.task.class_results(units)
        losses: list[dict[str, Any]] = []
        for key, ours in self.run.task.class_results(units).items():
            difference = round(ours.value - theirs[key].value, 6) if key in theirs else 0
            if difference < 0:
                figures = {"value": round(theirs[key].value, 6), "difference": difference}
                losses.append({"name": ours.name, "size": ours.size, **figures})
        losses.sort(key=lambda loss: (loss["difference"], -loss["size"], loss["name"]))
        return losses[:_LOSING_CLASSES]

    def _differences(self, units: Sequence[int]) -> dict[str, dict[str, Any]]:
        """For each measure that both have: the reference's value, and how far ours is from it."""
        theirs, ours = _measures(self.reference, units), _measures(self.run, units)
        replicates = self._replicates(units, theirs)
        spans = {metric.name: metric.high - metric.low for metric in self.run.task.metrics}
        differences = {}
        for name, gap in _gaps(ours, theirs).items():
            interval = None
            if replicates and all(name in gaps for gaps in replicates):
                widest = spans.get(name, np.inf)
                margin = jackknife_margin([gaps[name] for gaps in replicates])
                interval = [max(gap - margin, -widest), min(gap + margin, widest)]
            differences[name] = {"value": theirs[name], "difference": gap, "interval": interval}
        return differences

    def _replicates(self, units: Sequence[int], their_whole: Measures) -> list[dict[str, float]]:
        """The gaps without each part of the units in turn."""
        subsets = list(jackknife(units))
        theirs = self.reference.task.replicates(units, subsets)
        ours = self.run.task.replicates(units, subsets)
        problem = ours.problem or theirs.problem
        if problem:
            self.notes.append(f"no interval: {problem}")
        replicates = list(map(_gaps, ours.measures, theirs.measures))
        # What is uncertain about a relative measure is its ratio, and not its level too.
        relative = [metric.name for metric in self.run.task.metrics if metric.is_relative]
        for gaps, their_part in zip(replicates, theirs.measures, strict=False):
            for name in gaps.keys() & relative:
                gaps[name] *= (their_whole[name] or 0) / (their_part[name] or 1)
        return replicates


def _gaps(ours: Measures, theirs: Measures) -> dict[str, float]:
    """Ours minus theirs."""
    gaps = {}
    for name, value in ours.items():
        their_value = theirs.get(name)
        if value is not None and their_value is not None:
            gaps[name] = value - their_value
    return gaps


def _measures(run: Run, units: Sequence[int]) -> Measures:
    return run.measures if len(units) == len(run.task.results) else run.task.measures(units)


def jackknife(units: Sequence[int]) -> Iterator[list[int]]:
    """The units without each tenth in turn. This serves measures that are no mean, such as AP."""
    groups = min(_JACKKNIFE_GROUPS, len(units))
    if groups < 2:
        return
    shuffled = sorted(units, key=value_digest)
    for group in range(groups):
        yield sorted(set(units) - set(shuffled[group::groups]))


def jackknife_margin(replicates: Sequence[float]) -> float:
    """Half of a 95% interval."""
    from scipy.special import stdtrit

    freedom = len(replicates) - 1
    return float(stdtrit(freedom, 0.975) * np.sqrt(freedom * np.var(replicates)))
