"""Which of a float model's values float16 cannot hold, and whether that matters.

Most models have some: an attention mask's huge constant, or the tail of a softmax. So a tensor is a
risk only if the model's outputs change when float16's range is imposed on it.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.explain.effects import Baseline, Effects
from tensormill.explain.errors import BROKEN, ExpectedOutputs, OutputError, Padding
from tensormill.explain.findings import Cause, Float16Risk, Forecast
from tensormill.explain.graph import Node
from tensormill.explain.inner_values import Inner, inner_values
from tensormill.explain.models import Model
from tensormill.explain.running import NodeError, Tensors, Walk, runner_of
from tensormill.scoring.lazy import Array

LARGEST = float(np.finfo(np.float16).max)
_STEP = float(np.finfo(np.float16).smallest_subnormal)
_TINY = 50 * _STEP  # below this, rounding can change a value by over 1%
_TINY_WEIGHTS = 0.01  # the share of them from which a weight is tried
_MASK = 1e8  # no honest value is so large, and yet harmless
_HARM = 0.01  # the error of the outputs
_SHARED_HARM = _HARM / 4  # of one tensor, when several do harm together
_LITTLE_ROOM = 0.5  # of the largest float16


class _Stray(NamedTuple):
    """The values of a tensor that lie beyond one end of float16's range."""

    tensor: str
    kind: Literal["overflow", "underflow"]


@dataclass(frozen=True)
class _Finding:
    risk: Float16Risk
    keep: tuple[Node, ...]
    is_certain: bool = True  # and not up to how the device adds
    gives_nan: bool = False


class _Sample:
    """Runs of the float model on one sample."""

    def __init__(self, effects: Effects, inputs: Tensors, padding: Padding) -> None:
        self._effects = effects
        baseline = Baseline(effects, inputs)
        self.inputs = inputs
        self._choices = baseline.choices
        self._expected = ExpectedOutputs(baseline.ends, padding)

    def steps(
        self, strays: Collection[_Stray] = (), constants: Mapping[str, Array] | None = None
    ) -> Iterator[tuple[Node, Tensors]]:
        """Each node with its inputs and outputs, if float16's range is imposed on the strays."""
        nodes = self._effects.nodes
        inputs = {name: _limited(name, value, strays) for name, value in self.inputs.items()}
        wanted = [name for node in nodes for name in node.inputs + node.outputs]
        walk = Walk(self._effects.runner, {**inputs, **self._choices, **(constants or {})}, wanted)
        for node in nodes:
            tensors = walk.take(node.inputs + node.outputs)
            for name in node.outputs:
                tensors[name] = _limited(name, tensors[name], strays)
                if name in walk.held:
                    walk.held[name] = tensors[name]
            yield node, tensors

    def error(self, strays: Collection[_Stray], constants: Mapping[str, Array]) -> float:
        ends: Tensors = {}
        try:
            for _, tensors in self.steps(strays, constants):
                ends.update((end, tensors[end]) for end in self._effects.ends if end in tensors)
        except NodeError:  # such as an index that is now out of range
            return BROKEN
        error = OutputError()
        error.add(self._expected, ends)
        return error.value


class _Forecaster:
    def __init__(self, reference: Model) -> None:
        self._reference = reference
        self._runner = runner_of(reference)
        self._graph = self._runner.graph
        self._effects = Effects(self._runner)
        self._activations = set(self._graph.activations)
        self._peaks: dict[str, float] = {}
        self._unmasked_peaks: dict[str, float] = {}
        self._smallest: dict[str, float] = {}
        self._harm: dict[_Stray, float] = {}
        self._inside: dict[tuple[Node, str], tuple[int, _Finding]] = {}
        self._readers: dict[str, list[Node]] = {}  # of constants too
        for node in self._effects.nodes:
            for name in node.inputs + node.constants:
                self._readers.setdefault(name, []).append(node)
        self._constants: Tensors = {}  # those with strays
        self._constant_strays = list(self._survey_constants())
        self._needs_saturation: set[str] = set()

    def forecast(self, rows: list[int]) -> Forecast:
        self._trials = Progress("Trying float16's range", "runs")
        for row in Progress("Surveying", "samples", len(rows)).counting(rows):
            sample = _Sample(
                self._effects, self._reference.inputs(row), self._reference.padding(row)
            )
            strays = self._constant_strays + list(self._survey(sample))
            for kind in ("overflow", "underflow"):
                new = [stray for stray in strays if stray.kind == kind and stray not in self._harm]
                self._find_harm(sample, new, _HARM)
            if row == rows[0]:
                self._try_infinity(sample)
        findings = self._findings()
        keep = {node for finding in findings for node in finding.keep}
        peaks = self._peaks_by_node()
        return Forecast(
            rows=rows,
            risks=[finding.risk for finding in findings],
            keep_float=[node.name for node in self._graph.nodes if node in keep],
            peaks=peaks,
            notes=self._notes(peaks, has_risks=bool(findings)),
        )

    # What lies outside the range.

    def _survey_constants(self) -> Iterator[_Stray]:
        for name in filter(self._graph.is_constant, self._readers):
            if not any(
                self._activations.intersection(node.outputs) for node in self._readers[name]
            ):
                continue
            value = self._runner.constant(name)
            for stray in self._strays_in(name, value, _TINY_WEIGHTS):
                self._constants[name] = value
                yield stray

    def _survey(self, sample: _Sample) -> Iterator[_Stray]:
        for name, value in sample.inputs.items():
            yield from self._strays_in(name, value)
        for node, tensors in sample.steps():
            if self._activations.intersection(node.outputs):
                for name in node.outputs:
                    yield from self._strays_in(name, tensors[name])
                for rank, inner in enumerate(inner_values(node, tensors)):
                    self._look_inside(node, inner, rank)

    def _strays_in(self, name: str, value: Array, tiny_share: float = 0.0) -> Iterator[_Stray]:
        if getattr(value, "dtype", None) not in ("float32", "float64") or not value.size:
            return
        sizes = np.abs(value).reshape(-1)
        peak = unmasked = float(sizes.max())
        if not peak < _MASK:
            peak = float(sizes.max(initial=0, where=np.isfinite(sizes)))
            unmasked = float(sizes.max(initial=0, where=sizes < _MASK))
        self._peaks[name] = max(peak, self._peaks.get(name, 0))
        self._unmasked_peaks[name] = max(unmasked, self._unmasked_peaks.get(name, 0))
        if peak > LARGEST:
            yield _Stray(name, "overflow")
        tiny = sizes[(sizes < _TINY) & (sizes > 0)]
        if tiny.size > tiny_share * sizes.size:
            self._smallest[name] = min(float(tiny.min()), self._smallest.get(name, _TINY))
            yield _Stray(name, "underflow")

    def _look_inside(self, node: Node, inner: Inner, rank: int) -> None:
        """A node keeps its most telling finding of each kind, at its largest."""
        sizes = np.abs(inner.values[np.isfinite(inner.values)])
        peak = float(sizes.max(initial=0))
        for cause in _causes_inside(inner, sizes, peak):
            risk = Float16Risk(
                node=node.name, op=node.op, tensor=inner.what, cause=cause, value=peak
            )
            earlier = self._inside.get((node, cause.kind))
            if not earlier or (rank, -peak) < (earlier[0], -earlier[1].risk.value):
                self._inside[node, cause.kind] = rank, _Finding(risk, (node,), not inner.is_sum)

    # What does harm.

    def _find_harm(self, sample: _Sample, strays: list[_Stray], least: float) -> None:
        """By halving, so that one run clears any number of harmless tensors."""
        if not strays:
            return
        chosen = set(strays)
        # Converters put the largest float16 in place of a larger constant.
        constants = {
            name: _limited(name, self._constants[name], chosen, too_large=LARGEST)
            for name, _ in strays
            if name in self._constants
        }
        error = sample.error(chosen, constants)
        self._trials.advance()
        if error < least:
            return
        if len(strays) == 1:
            self._harm[strays[0]] = error
            return
        middle = len(strays) // 2
        self._find_harm(sample, strays[:middle], _SHARED_HARM)
        self._find_harm(sample, strays[middle:], _SHARED_HARM)

    def _try_infinity(self, sample: _Sample) -> None:
        """For the converter that does not saturate: a mask's 0 times infinity is NaN."""
        for stray in self._constant_strays:
            name = stray.tensor
            if stray.kind == "overflow" and stray not in self._harm:
                infinite = _limited(name, self._constants[name], [stray])
                if sample.error((), {name: infinite}) >= _HARM:
                    self._needs_saturation.add(name)

    # What the user is told.

    def _findings(self) -> list[_Finding]:
        findings = [self._finding(stray, error) for stray, error in self._harm.items()]
        blamed = {finding.risk.node for finding in findings}
        findings += [
            finding
            for _, finding in self._inside.values()
            if finding.is_certain or finding.risk.node not in blamed
        ]

        def gravity(finding: _Finding) -> tuple[bool, bool, float]:
            excess = finding.risk.value if finding.risk.cause.kind == "overflow" else 0
            return finding.is_certain, finding.gives_nan, excess

        return sorted(findings, key=gravity, reverse=True)

    def _finding(self, stray: _Stray, error: float) -> _Finding:
        """The nodes on both sides of the tensor must be float32, or it would be cast after all."""
        name = stray.tensor
        producer = self._graph.producer.get(name)
        readers = [
            node
            for node in self._readers.get(name, ())
            if self._activations.intersection(node.outputs)
        ]
        owner = producer or (readers[0] if name in self._constants else None)
        if stray.kind == "overflow":
            extent = f"reaches {self._peaks[name]:.3g}, and float16 ends at {LARGEST:,.0f}"
        else:
            extent = f"falls to {self._smallest[name]:.2g}, and float16's step is {_STEP:.0e}"
        result = "become NaN or infinite" if error >= BROKEN else f"are off by {error:.1%}"
        text = f"{self._role(name)} {extent}; the outputs then {result}"
        risk = Float16Risk(
            node=owner.name if owner else name,
            op=owner.op if owner else "Input",
            tensor=name,
            cause=Cause(kind=stray.kind, text=text),
            value=self._peaks[name],
        )
        keep = (producer, *readers) if producer else tuple(readers)
        return _Finding(risk, keep, gives_nan=error >= BROKEN)

    def _role(self, name: str) -> str:
        """Exporters spell a normalisation out, so that no node has the variance in its name."""
        node = self._graph.producer.get(name)
        if node is None:
            return "its constant" if name in self._constants else "the input"
        if _is_square(node) and any(n.op == "ReduceMean" for n in self._graph.readers[name]):
            return "a square in a variance"
        earlier = self._graph.producer.get(node.inputs[0])
        if node.op == "ReduceMean" and earlier and _is_square(earlier):
            return "this variance"
        if node.op == "Add" and node.constants and self._role(node.inputs[0]) == "this variance":
            return "this variance with its epsilon"
        return "its output"

    def _peaks_by_node(self) -> dict[str, float]:
        peaks: dict[str, float] = {}
        for name in filter(self._peaks.__contains__, self._graph.activations):
            is_harmful = _Stray(name, "overflow") in self._harm
            peak = (self._peaks if is_harmful else self._unmasked_peaks)[name]
            node = self._graph.producer[name].name
            peaks[node] = max(peak, peaks.get(node, 0))
        return peaks

    def _notes(self, peaks: dict[str, float], has_risks: bool) -> list[str]:
        notes = []
        harmless = [
            name
            for name, peak in self._peaks.items()
            if peak > LARGEST and _Stray(name, "overflow") not in self._harm
        ]
        if harmless:
            notes.append(
                f"Too large for float16, but without harm to the outputs, as is usual for an "
                f"attention mask: {counted(len(harmless), 'tensor')}, such as {harmless[0]}."
            )
        if self._needs_saturation:
            nodes = sorted({self._readers[name][0].name for name in self._needs_saturation})
            notes.append(
                f"The constant of {examples(nodes)} is harmless only if the converter limits it "
                f"to {LARGEST:,.0f}. If it becomes infinite, the outputs are wrong."
            )
        tight = [node for node, peak in peaks.items() if _LITTLE_ROOM < peak / LARGEST <= 1]
        if tight and not has_risks:
            notes.append(
                f"Over half of float16's range is used at {examples(tight)}, so other samples may "
                "overflow there."
            )
        return notes


def forecast(reference: Model, rows: list[int]) -> Forecast:
    return _Forecaster(reference).forecast(rows)


def _limited(
    name: str, value: Array, strays: Collection[_Stray], too_large: float = np.inf
) -> Array:
    """With float16's range but not its precision, whose small harm would hide the answer."""
    if _Stray(name, "overflow") in strays:
        is_beyond = np.abs(value) > LARGEST
        value = np.where(is_beyond, np.copysign(too_large, value), value).astype(value.dtype)
    if _Stray(name, "underflow") in strays:
        value = np.array(value)
        is_tiny = np.abs(value) < _TINY
        value[is_tiny] = np.round(value[is_tiny] / _STEP) * _STEP
    return value


def _causes_inside(inner: Inner, sizes: Array, peak: float) -> Iterator[Cause]:
    if peak > LARGEST:
        text = f"{inner.what} reaches {peak:.3g}, and float16 ends at {LARGEST:,.0f}"
        doubt = "; this matters only on a device that adds up in float16" if inner.is_sum else ""
        yield Cause(kind="overflow", text=text + doubt)
    if inner.epsilon is not None:
        small = sizes[(sizes < _TINY) & (sizes + inner.epsilon > 0)]
        rounded = small.astype(np.float16) + np.float16(inner.epsilon)
        if (np.abs(np.sqrt(rounded / (small + inner.epsilon)) - 1) > _HARM).any():
            text = f"{inner.what} falls to {small.min():.2g}, and float16's step is {_STEP:.0e}"
            saviour = f", which its epsilon of {inner.epsilon:.2g} does not make up for"
            yield Cause(kind="underflow", text=text + saviour if inner.epsilon else text)


def _is_square(node: Node) -> bool:
    return node.op == "Pow" or (node.op == "Mul" and len(set(node.proto.input)) == 1)
