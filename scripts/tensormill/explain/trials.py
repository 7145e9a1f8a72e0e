"""Runs the float model, and the other model with any set of nodes in float."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from tensormill.core.errors import UserError
from tensormill.explain.candidates import Kept
from tensormill.explain.effects import Effects
from tensormill.explain.errors import ExpectedOutputs
from tensormill.explain.graph import Graph, Node
from tensormill.explain.models import Model
from tensormill.explain.patching import FLOAT, INLINED, RESULT, Patcher
from tensormill.explain.running import Runner, Tensors, runner_of
from tensormill.explain.twins import pair_tensors
from tensormill.scoring.runners.onnx_session import ONLY_FATAL, reason_of

RowRunner = Callable[[int], Tensors]  # gives a row's tensors, by the float model's names
_CHANGING_TYPE = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast")


class Trials:
    def __init__(self, reference: Model, other: Model, row: int, folder: Path) -> None:
        self.reference = reference
        self.other = other
        self.graph = runner_of(reference).graph
        self.twins = pair_tensors(reference, other, row)
        self.has_float16 = any(twin.root_dtype == np.float16 for twin in self.twins.values())
        self._patcher = Patcher(self.graph, runner_of(other).graph, self.twins, folder)
        self.compared = self._compared()
        self._exact = self.in_float(self.compared)

    @property
    def rounded(self) -> set[str]:
        """The tensors that the other model holds in fewer bits."""
        twins = self.twins.items()
        return {name for name, twin in twins if twin.codes or twin.root_dtype == np.float16}

    def expected(self, row: int) -> ExpectedOutputs:
        """The float model's values of the compared tensors."""
        return ExpectedOutputs(self._exact(row), self.reference.padding(row))

    def aliases(self, kept: Kept) -> list[str]:
        """The other model's names for those nodes, where the float model has no such node."""
        names = (node.proto.name.removesuffix("_quant") for node in self._replaced(kept))
        ours = {node.name for node in self.graph.nodes}
        # The rest are what ONNX Runtime's quantiser adds around a node.
        added = ("_quant_", "_scales_mul", "_output_scale_mul", "_bias_")
        return [n for n in names if n and n not in ours and not any(part in n for part in added)]

    def made_nameless(self, kept: Kept) -> list[str]:
        """Those whose names ONNX Runtime's preprocessing lost, as it spelt out their operator."""
        return [
            node.name
            for node in self.graph.nodes
            if node in kept
            and any(
                not theirs.proto.name and theirs.outputs[0].startswith(INLINED)
                for theirs in self._replaced(frozenset([node]))
            )
        ]

    def in_float(self, wanted: Sequence[str]) -> RowRunner:
        if set(wanted) <= set(self.graph.outputs):
            run = _whole(self.reference.path, self.reference.origin, self.reference.threads, wanted)
            return lambda row: run(self.reference.inputs(row))
        return lambda row: runner_of(self.reference).run(self.reference.inputs(row), wanted)

    def keeping(self, kept: Kept, wanted: Sequence[str]) -> RowRunner:
        """Load and use one at a time."""
        path = self._patcher.write(kept, wanted)
        origin = f"{self.other.origin} with nodes of {self.reference.origin}"
        results = [RESULT + name for name in wanted]
        load = _node_by_node if self.has_float16 else _whole
        run = load(path, origin, self.other.threads, results)

        def run_row(row: int) -> Tensors:
            ours = {FLOAT + name: value for name, value in self.reference.inputs(row).items()}
            made = run(self.other.inputs(row) | ours)
            return {name: made[RESULT + name] for name in wanted}

        return run_row

    def _replaced(self, kept: Kept) -> list[Node]:
        """The other model's nodes that do their work."""
        roots = [
            self.twins[name].root for name in self.twins if self.graph.producer.get(name) in kept
        ]
        known = {name for twin in self.twins.values() for name in twin.names}.difference(roots)
        nodes = runner_of(self.other).graph.between(known, roots)
        return [node for node in nodes if node.op not in _CHANGING_TYPE]

    def _compared(self) -> list[str]:
        """The outputs. For those that follow NMS or the like, what the choice is made from."""
        effects = Effects(runner_of(self.reference))
        chosen = set(effects.choices)
        ends = [name for name in effects.ends if name in self.twins]
        plain = [name for name in ends if chosen.isdisjoint(self.graph.between((), [name]))]
        if not ends:
            raise UserError(f"{self.other.origin} has no output like {self.reference.origin}'s.")
        return plain or ends


def _whole(
    path: Path, origin: str, threads: int, wanted: Sequence[str]
) -> Callable[[Tensors], Tensors]:
    """With the integer kernels that a score of the requantised model would use."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = ONLY_FATAL
    try:
        session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base class
        raise UserError(f"{origin} does not load ({reason_of(error)}).") from None

    def run(inputs: Tensors) -> Tensors:
        try:
            return dict(zip(wanted, session.run(list(wanted), inputs), strict=True))
        except Exception as error:
            raise UserError(f"{origin} fails ({reason_of(error)}).") from None

    return run


def _node_by_node(
    path: Path, origin: str, threads: int, wanted: Sequence[str]
) -> Callable[[Tensors], Tensors]:
    """Only then are float16 tensors really rounded."""
    runner = Runner(Graph(path, origin), threads)
    return lambda inputs: runner.run(inputs, wanted)
