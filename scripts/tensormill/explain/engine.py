"""Each layer's accumulated error, its own error, and its effect on the outputs."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.explain.causes import causes_in_input, causes_in_order, causes_in_values
from tensormill.explain.culprits import find_culprits, undone_layers
from tensormill.explain.effects import Baseline, Effects
from tensormill.explain.errors import (
    Error,
    ExpectedOutputs,
    OutputError,
    Padding,
    comparable,
    error_of,
)
from tensormill.explain.findings import Analysis, Cause, Layer
from tensormill.explain.models import Model
from tensormill.explain.running import NodeError, Tensors, Walk, runner_of
from tensormill.explain.sides import WEIGHTED_OPS, OtherSide, Region, regions_of
from tensormill.scoring.lazy import Array

_FLOAT32_NOISE = 1e-5  # an own error below this has no effect worth a run
# Each effect costs a run of the rest of the model. So after the first samples it is measured only
# for the leading layers, and for any whose own error is far above what it was before.
_LEADERS_BY_SAMPLE = (math.inf, math.inf, 64, 64)
_LEADERS = 32
_SURPRISE = 3.0


@dataclass(kw_only=True)
class _Tally:
    error: Error = field(default_factory=Error)
    own: Error = field(default_factory=Error)
    effect: OutputError = field(default_factory=OutputError)
    worst_own: float = 0.0  # in one sample
    worst_row: int | None = None


@dataclass(frozen=True, kw_only=True)
class _Step:
    """One layer on one sample."""

    region: Region
    exact: Array  # in the float model
    theirs: Array  # on the other side
    expected: Array  # from the float nodes, given the same inputs as `actual`
    actual: Array
    inputs: Tensors  # in the float model
    live: Mapping[str, Array]  # the float tensors that later nodes need

    def with_own_error(self) -> Array:
        """The float tensor, as it would be if this were the only faulty layer."""
        if self.actual.shape != self.exact.shape or self.expected.shape != self.exact.shape:
            return self.exact
        if self.exact.dtype.kind != "f":
            changed = np.where(self.actual != self.expected, self.actual, self.exact)
            return changed.astype(self.exact.dtype)
        with np.errstate(all="ignore"):
            difference = self.actual - self.expected
            if not math.isfinite(np.vdot(self.expected, self.expected)):
                difference = np.where(comparable(self.expected, self.actual), difference, 0)
            # Inputs that an earlier fault has blown up make every later error large.
            growth = np.linalg.norm(self.expected) / np.linalg.norm(self.exact)
            if 2 < growth < math.inf:
                difference = difference / growth
            return np.asarray(self.exact + difference, self.exact.dtype)


class _Engine:
    def __init__(self, reference: Model, other: OtherSide) -> None:
        self._reference = reference
        self._other = other
        self._runner = runner_of(reference)
        self._graph = self._runner.graph
        self._effects = Effects(self._runner)
        self._regions = regions_of(self._graph, list(other.names))
        self._tallies = {name: _Tally() for name in self._regions}
        self._outputs = OutputError()  # and the values that choices are made from
        self._unsound: Counter[str] = Counter()

    def analyse(self, rows: list[int]) -> Analysis:
        progress = Progress("Comparing layers", "steps", len(rows) * len(self._regions))
        for index, row in enumerate(rows):
            count = _LEADERS_BY_SAMPLE[index] if index < len(_LEADERS_BY_SAMPLE) else _LEADERS
            self._measure(row, self._leaders(count), progress)
        seen = [name for name, tally in self._tallies.items() if tally.worst_row is not None]
        layers = {name: self._layer(name) for name in seen}
        errors = self._outputs.by_output
        is_known = all(name in errors for name in self._effects.ends)
        undone = undone_layers(layers, self._regions, self._outputs.value if is_known else math.inf)
        culprits = find_culprits(self._graph, layers, undone)
        for name, causes in self._causes(culprits).items():
            layers[name] = replace(layers[name], causes=tuple(causes))
        return Analysis(
            rows=rows,
            layers=list(layers.values()),
            culprits=[layers[name] for name in culprits],
            output_errors={name: errors[name] for name in self._graph.outputs if name in errors},
            fused=self._fused(seen),
            invented=self._other.invented,
            notes=self._other.notes + self._notes(undone),
        )

    def _leaders(self, count: float) -> set[str]:
        ranked = sorted(self._tallies, key=lambda name: -self._tallies[name].effect.value)
        return {name for rank, name in enumerate(ranked) if rank < count}

    def _measure(self, row: int, leaders: set[str], progress: Progress) -> None:
        inputs = self._reference.inputs(row)
        padding = self._reference.padding(row)
        baseline = Baseline(self._effects, inputs)
        ends = ExpectedOutputs(baseline.ends, padding)
        for name, value in baseline.ends.items():
            if value.dtype.kind == "f" and np.isnan(value).any():
                self._unsound[name] += 1
        for step in progress.counting(self._steps(row, inputs, baseline)):
            name = step.region.tensor
            tally = self._tallies[name]
            tally.error += error_of(padding.removed(step.exact), padding.removed(step.theirs))
            if name in baseline.ends:
                self._outputs.add(ends, {name: step.theirs})
            own = error_of(padding.removed(step.expected), padding.removed(step.actual))
            tally.own += own
            # Padding is no excuse here: its NaN would spread. Nor can boxes hide their scores.
            size = max(own.value, error_of(step.expected, step.actual).value)
            if size < _FLOAT32_NOISE:
                tally.effect.add_unchanged(ends)
            elif name in leaders or size > _SURPRISE * tally.worst_own:
                tally.effect.add(ends, baseline.ends_with(name, step.with_own_error(), step.live))
            if tally.worst_row is None or size > tally.worst_own:
                tally.worst_own, tally.worst_row = size, row

    def _steps(self, row: int, inputs: Tensors, baseline: Baseline) -> Iterator[_Step]:
        other = self._other
        other.start(row, baseline.choices)
        reads = {name: self._reads(region) for name, region in self._regions.items()}
        read = [name for names in reads.values() for name in names]
        made = [name for node in self._effects.nodes for name in node.outputs]
        # Choices are given, so that a near tie falls the same way as in the baseline.
        walk = Walk(self._runner, inputs | baseline.choices, made + read)
        their_uses = Counter(read)
        theirs: Tensors = {}
        for names in (self._graph.inputs, *(node.outputs for node in self._effects.nodes)):
            outputs = walk.take(names)
            for name in filter(self._regions.__contains__, names):
                exact = walk.take(reads[name])
                value = other.tensor(row, name, outputs[name])
                if value is not None:
                    theirs[name] = value
                    yield self._step(name, exact | outputs, theirs, walk.held)
                their_uses.subtract(reads[name])
                theirs = {held: tensor for held, tensor in theirs.items() if their_uses[held] > 0}

    def _reads(self, region: Region) -> list[str]:
        last = region.nodes[-1].index if region.nodes else -1
        more = self._other.reads(region.tensor)
        earlier = [name for name in more if self._graph.producer[name].index < last]
        return list(dict.fromkeys([*region.inputs, *earlier]))

    def _step(self, name: str, exact: Tensors, theirs: Tensors, live: Tensors) -> _Step:
        region = self._regions[name]
        trial = self._other.alone(name, exact)
        given, actual = (trial.inputs, trial.output) if trial else (theirs, theirs[name])
        inputs = {read: exact[read] for read in region.inputs}
        changed = {
            read: given[read].astype(value.dtype, copy=False)
            for read, value in inputs.items()
            if read in given and not np.array_equal(given[read], value)
        }
        expected = exact[name]
        if not trial and any(read in self._regions and read not in given for read in inputs):
            expected = actual  # its inputs are unknown, so it cannot be blamed
        elif changed or any(node in self._effects.choices for node in region.nodes):
            try:
                expected = self._runner.run(inputs | changed, [name])[name]
            except NodeError:  # an earlier fault has given inputs that these nodes cannot take
                expected = actual
        return _Step(
            region=region,
            exact=exact[name],
            theirs=theirs[name],
            expected=expected,
            actual=actual,
            inputs=inputs,
            live=live,
        )

    def _layer(self, name: str) -> Layer:
        region, tally = self._regions[name], self._tallies[name]
        blamed = region.blamed
        return Layer(
            node=blamed.name if blamed else name,
            op=blamed.op if blamed else "Input",
            nodes=tuple(node.name for node in region.nodes),
            tensor=name,
            their_name=self._other.names[name],
            error=tally.error.value,
            own_error=tally.own.value,
            effect=tally.effect.value,
        )

    def _causes(self, culprits: list[str]) -> dict[str, list[Cause]]:
        """Each from the sample in which the layer's own error was largest."""
        causes = {}
        rows = {name: self._tallies[name].worst_row or 0 for name in culprits}
        for row in sorted(set(rows.values())):
            wanted = {name for name in culprits if rows[name] == row}
            inputs = self._reference.inputs(row)
            padding = self._reference.padding(row)
            for step in self._steps(row, inputs, Baseline(self._effects, inputs)):
                name = step.region.tensor
                if name in wanted:
                    causes[name] = self._causes_of(step, padding)
                    wanted.remove(name)
                if not wanted:
                    break
        return causes

    def _causes_of(self, step: _Step, padding: Padding) -> list[Cause]:
        name = step.region.tensor
        grid = self._other.grid(name)
        is_output = self._effects.is_part_of_an_end(name)
        causes = self._other.causes(step.region)
        causes += causes_in_values(step.expected, step.actual, grid, padding, is_output)
        for read in self._other.rescaled_inputs(name):
            if read in step.inputs:
                causes += causes_in_input(step.inputs[read], padding)
        nodes = step.region.nodes
        if not causes and len(nodes) == 1 and nodes[0].op not in WEIGHTED_OPS:
            return causes_in_order(padding.removed(step.expected), padding.removed(step.actual))
        return causes

    def _fused(self, seen: list[str]) -> list[str]:
        paired = {self._graph.producer.get(name) for name in seen}
        nodes = dict.fromkeys(self._graph.producer[name] for name in self._graph.activations)
        return [node.name for node in nodes if node not in paired]

    def _notes(self, undone: list[Layer]) -> list[str]:
        notes = []
        if self._effects.choices:
            choices = examples([node.name for node in self._effects.choices])
            notes.append(
                f"The choices of {choices} were held as the float model made them, and effects "
                "were also measured on the values that they are made from."
            )
        if undone:
            notes.append(
                f"The differences at {examples([layer.node for layer in undone])} are not "
                "blamed, since later layers undo them."
            )
        for name, count in self._unsound.items():
            notes.append(
                f"{self._reference.origin} itself gives NaN in {name} for "
                f"{counted(count, 'sample')}. Those values were left out."
            )
        return notes


def analyse(reference: Model, other: OtherSide, rows: list[int]) -> Analysis:
    return _Engine(reference, other).analyse(rows)
