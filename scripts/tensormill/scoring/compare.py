"""Runs beside the one that they are set against: their outputs, their answers and their measure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.core.tables import path_cell, write_table
from tensormill.exports.geometry import Array
from tensormill.scoring.metrics import (
    AGREEMENT,
    COSINE_MEAN,
    COSINE_MIN,
    MAX_ERROR,
    MEAN_ERROR,
    Metric,
)
from tensormill.scoring.outputs import Named, in_words, layout_of
from tensormill.scoring.run import Run
from tensormill.scoring.tasks.base import Measures, UnitResult

_FURTHEST = 10
_JACKKNIFE_GROUPS = 10
_VALUES_AT_ONCE = 1 << 20
_SKETCH_LENGTH = 127  # a prime, so that no layout puts one channel in one place
_MAX_TRIED = 200  # samples, in the search for a mix-up
_ENOUGH_TO_JUDGE = 8
Pair = tuple[str, Array, Array]  # an output's name, our values and the reference's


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
        self._agreement = _Agreement()
        self._unlike: list[str] = []  # samples whose outputs have other shapes in the two

    def add(self, index: int, ours: list[Named], theirs: list[Named]) -> None:
        """Each has the outputs of one sample's tensors."""
        windows = [self._pairs(own, other) for own, other in zip(ours, theirs, strict=False)]
        if len(ours) == len(theirs) and all(windows):
            self._agreement.add(index, [pair for pairs in windows for pair in pairs])
        else:
            own, other = (in_words(layout_of(side[0].values())) for side in (ours, theirs))
            self._unlike.append(f"{self.run.task.sources[index]}: {own} against {other}")

    def _pairs(self, ours: Named, theirs: Named) -> list[Pair]:
        """By name, or else in order. Empty if the two are outputs of different forms."""
        if self.has_answers and not (self.run.python_head or self.reference.python_head):
            ours, theirs = self.run.task.aligned(ours, self.reference.task, theirs)
        if len(ours) != len(theirs):
            return []
        their_names = ours if ours.keys() == theirs.keys() else theirs
        names = zip(ours, their_names, strict=True)
        pairs = [(name, ours[name], theirs[their_name]) for name, their_name in names]
        return pairs if all(_is_alike(own, other) for _, own, other in pairs) else []

    def finish(self) -> None:
        names = f"{self.run.name} and {self.reference.name}"
        noun = self.run.export.noun
        cosines = self._agreement.cosines()
        if self._unlike and not self.has_answers:
            raise UserError(
                f"{names} have outputs of other shapes. Check `output` and `shapes`:", self._unlike
            )
        if not (cosines or self._unlike):
            raise UserError(f"{names} have no {noun} in common. Run more.")
        if self._unlike:
            samples = counted(len(self._unlike), noun)
            self.notes.append(f"no cosine for {samples}, as in {self._unlike[0]}")
        if self.has_answers:
            self.figures |= self._difference()
        if cosines:
            self.figures |= self._agreement.figures()
            furthest = sorted(cosines, key=lambda index: cosines[index])[:_FURTHEST]
            self.figures["worst"] = [self._described(index, cosines[index]) for index in furthest]

    def shared_results(self) -> dict[int, tuple[UnitResult, UnitResult]]:
        """Ours and the reference's, for each unit that both have."""
        theirs = self.reference.task.results
        ours = self.run.task.results
        return {unit: (ours[unit], theirs[unit]) for unit in ours if unit in theirs}

    def mix_up(self) -> str | None:
        """Why the results seem to be those of other samples, if they do."""
        return self._agreement.mix_up(self.run.task.sources, self.reference.name, self._scores_well)

    def write_changes(self, path: Path) -> None:
        rows = (
            (path_cell(ours.name), ours.truth, theirs.answer, ours.answer)
            for ours, theirs in self.shared_results().values()
            if ours.answer != theirs.answer
        )
        write_table(path, ("source", "truth", "their_answer", "answer"), rows)

    @property
    def _metric(self) -> Metric:
        return self.run.task.main_metric

    @property
    def _scores_well(self) -> bool:
        """Above chance, and at least half as far from the worst value as the reference."""
        chance = self.run.task.chance_test(self.run.measures)
        if "difference" not in self.figures or (chance and chance.is_at_chance):
            return False
        theirs = self.figures["value"]
        ours = theirs + self.figures["difference"]
        metric = self._metric
        return 2 * metric.lead(ours, metric.worst) > metric.lead(theirs, metric.worst)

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
        name = self._metric.name
        changed = sum(ours.answer != theirs.answer for ours, theirs in shared.values())
        figures: dict[str, Any] = {"measure": name, "count": len(units), "changed": changed}
        if not units:
            return figures
        figures |= self.run.task.compare_answers(changed, len(units))
        measures = self._differences(units)
        return figures | measures.get(name, {}) | {"measures": measures}

    def _differences(self, units: Sequence[int]) -> dict[str, dict[str, Any]]:
        """For each measure that both have: the reference's value, and how far ours is from it."""
        theirs = _measures(self.reference, units)
        replicates = [self._gaps(rest) for rest in _jackknife(units)]
        differences = {}
        for name, gap in self._gaps(units).items():
            interval = None
            if replicates and all(name in gaps for gaps in replicates):
                margin = _margin([gaps[name] for gaps in replicates])
                interval = [gap - margin, gap + margin]
            differences[name] = {"value": theirs[name], "difference": gap, "interval": interval}
        return differences

    def _gaps(self, units: Sequence[int]) -> dict[str, float]:
        """Ours minus theirs."""
        ours, theirs = _measures(self.run, units), _measures(self.reference, units)
        gaps = {}
        for name, value in ours.items():
            their_value = theirs.get(name)
            if value is not None and their_value is not None:
                gaps[name] = value - their_value
        return gaps


def _measures(run: Run, units: Sequence[int]) -> Measures:
    return run.measures if len(units) == len(run.task.results) else run.task.measures(units)


def _jackknife(units: Sequence[int]) -> Iterator[list[int]]:
    """The units without each tenth in turn. This serves measures that are no mean, such as AP."""
    groups = min(_JACKKNIFE_GROUPS, len(units))
    if groups < 2:
        return
    shuffled = sorted(units, key=value_digest)
    for group in range(groups):
        yield sorted(set(units) - set(shuffled[group::groups]))


def _margin(replicates: Sequence[float]) -> float:
    """Half of a 95% interval."""
    from scipy.special import stdtrit

    freedom = len(replicates) - 1
    return float(stdtrit(freedom, 0.975) * np.sqrt(freedom * np.var(replicates)))


def _is_alike(first: Array, second: Array) -> bool:
    """A flat output fits any shape of its size."""
    first, second = np.squeeze(first), np.squeeze(second)
    is_flat = min(first.ndim, second.ndim) <= 1
    return first.size == second.size and (is_flat or first.shape == second.shape)


@dataclass(slots=True)
class _ErrorSums:
    """Of one output of one sample, in two runs."""

    max_error: float = 0.0
    total_error: float = 0.0
    count: int = 0
    product: float = 0.0
    our_squares: float = 0.0
    their_squares: float = 0.0

    def add(self, ours: Array, theirs: Array) -> None:
        errors = np.abs(ours - theirs)
        self.max_error = max(self.max_error, float(errors.max()))
        self.total_error += float(errors.sum())
        self.count += len(ours)
        self.product += float(ours @ theirs)
        self.our_squares += float(ours @ ours)
        self.their_squares += float(theirs @ theirs)

    @property
    def cosine(self) -> float:
        """Two outputs of zeros agree."""
        if not (self.our_squares and self.their_squares):
            return float(self.our_squares == self.their_squares)
        lengths = math.sqrt(self.our_squares) * math.sqrt(self.their_squares)
        return max(-1.0, min(self.product / lengths, 1.0))


class _Agreement:
    """How near two runs' outputs are, and whether they are of the same samples at all."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[int, _ErrorSums]] = defaultdict(dict)  # by output and sample
        self._sketches: dict[int, Array] = {}  # a sample's outputs in each run, folded up small

    def add(self, index: int, pairs: Sequence[Pair]) -> None:
        sketch = np.zeros((2, _SKETCH_LENGTH), np.float32)
        for name, our_values, their_values in pairs:
            sums = self._sums[name].setdefault(index, _ErrorSums())
            for ours, theirs in zip(_chunks(our_values), _chunks(their_values), strict=True):
                sums.add(ours, theirs)
                with np.errstate(over="ignore", invalid="ignore"):
                    sketch += (_folded(ours), _folded(theirs))
        self._sketches[index] = sketch

    def cosines(self) -> dict[int, float]:
        """For each sample, the lowest among its outputs."""
        return {
            index: min(sums[index].cosine for sums in self._sums.values() if index in sums)
            for index in self._sketches
        }

    def figures(self) -> dict[str, Any]:
        """For each output, and the worst of those."""
        outputs = {}
        for name, by_sample in self._sums.items():
            samples = list(by_sample.values())
            cosines = [sums.cosine for sums in samples]
            total_error = float(np.sum([sums.total_error for sums in samples]))
            outputs[name] = {
                COSINE_MEAN.name: float(np.mean(cosines)),
                COSINE_MIN.name: min(cosines),
                MAX_ERROR.name: max(sums.max_error for sums in samples),
                MEAN_ERROR.name: total_error / max(sum(sums.count for sums in samples), 1),
            }
        worst = {}
        for metric in AGREEMENT:
            values = [figures[metric.name] for figures in outputs.values()]
            worst[metric.name] = max(values) if metric.lower_is_better else min(values)
        return {**worst, "outputs": outputs}

    def mix_up(self, sources: Sequence[str], reference: str, scores_well: bool) -> str | None:
        """Outputs have much in common whatever the sample, which keeps a plain cosine high. So the
        mean is taken off, and each sample's outputs look for their like among the reference's.

        Another model's outputs may be unlike the reference's too, but then it `scores_well`.
        """
        names = [sources[index] for index in self._sketches]
        if len(names) < 3:
            return None
        sketches = np.array(list(self._sketches.values()))
        sketches = np.nan_to_num(sketches, posinf=0, neginf=0).astype(np.float64)
        sketches -= sketches.mean(axis=0)
        lengths = np.linalg.norm(sketches, axis=2, keepdims=True)
        if not lengths.any(axis=0).all():  # one run's outputs never vary
            return None
        ours, theirs = (sketches / np.maximum(lengths, 1e-30)).transpose(1, 0, 2)

        tried = range(0, len(names), len(names) // _MAX_TRIED + 1)
        own_likeness = []
        shifts: Counter[int] = Counter()
        example = ""
        for at in tried:
            likeness = theirs @ ours[at]
            own_likeness.append(likeness[at])
            best = int(likeness.argmax())
            if likeness[best] > max(0.9, likeness[at] + 0.05):
                shifts[best - at] += 1
                example = f": those of {names[at]} fit {names[best]}"
        for shift, count in shifts.most_common(1):
            if 2 * count > len(tried):
                return (
                    f"the results fit {reference} better when shifted by "
                    f"{counted(abs(shift), 'sample')}{example}. "
                    "Check the order of the device's inputs"
                )
        if len(names) >= _ENOUGH_TO_JUDGE and np.median(own_likeness) < 0.15 and not scores_well:
            return (
                f"the results are no nearer to those of {reference} for the same images than for "
                f"others{example}. Check what the device was given"
            )
        return None


def _chunks(values: Array) -> Iterator[Array]:
    """As float64, a part at a time, since an output may have hundreds of megabytes."""
    flat = values.ravel()
    for start in range(0, len(flat), _VALUES_AT_ONCE):
        yield flat[start : start + _VALUES_AT_ONCE].astype(np.float64)


def _folded(values: Array) -> Array:
    whole = len(values) - len(values) % _SKETCH_LENGTH
    folded: Array = values[:whole].reshape(-1, _SKETCH_LENGTH).sum(axis=0)
    folded[: len(values) - whole] += values[whole:]
    return folded
