"""The declarations in an ONNX file."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tensormill.core.errors import UserError
from tensormill.scoring.model_files.declared import (
    FREE,
    QUANTISED_TYPES,
    DeclaredTensor,
    ModelFile,
    ultralytics_facts,
)

# Operators that leave the meaning of their first input's codes as it is.
_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice")
# Which of an operator's inputs is the scale of its first input, and which that of its output.
# The zero point follows the scale.
_INPUT_SCALE = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1}
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}

_Quantisation = tuple[float, int]  # a scale and a zero point


def read_onnx(path: Path, origin: str) -> ModelFile:
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        model = onnx.ModelProto()
    graph = model.graph
    if not graph.output:
        raise UserError(f"{origin} is not an ONNX model, or is damaged. Copy or export it again.")
    weights = {tensor.name for tensor in graph.initializer}  # old files list them as inputs
    inputs = [_declared(value) for value in graph.input if value.name not in weights]
    outputs = [_declared(value) for value in graph.output]
    scales = _Scales(graph)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    facts = ultralytics_facts(metadata, origin)
    if "character" in metadata:  # RapidOCR's dictionary, in which a line may be a space
        facts["characters"] = metadata["character"].removesuffix("\n").split("\n")
    return ModelFile(
        inputs=tuple(_scaled(tensor, scales.of_input(tensor.name)) for tensor in inputs),
        outputs=tuple(_scaled(tensor, scales.of_output(tensor.name)) for tensor in outputs),
        facts=facts,
        codes=tuple(filter(None, map(scales.codes_of, outputs))),
    )


def _declared(value: onnx.ValueInfoProto) -> DeclaredTensor:
    tensor = value.type.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(side.dim_value if side.dim_value > 0 else FREE for side in tensor.shape.dim)
    try:
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    except KeyError:  # a sequence, or a map
        dtype = "object"
    return DeclaredTensor(name=value.name, dtype=dtype, shape=shape)


def _scaled(tensor: DeclaredTensor, quantisation: _Quantisation | None) -> DeclaredTensor:
    if quantisation is None or tensor.dtype not in QUANTISED_TYPES:
        return tensor
    scale, zero_point = quantisation
    return replace(tensor, scale=scale, zero_point=zero_point)


class _Scales:
    """An ONNX tensor has no scale of its own: the operator that reads or writes it has one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._readers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        self._writers: dict[str, onnx.NodeProto] = {}
        for node in graph.node:
            if node.input and node.output:
                self._readers[node.input[0]].append(node)
                self._writers[node.output[0]] = node
            elif node.op_type == "Constant" and node.output and node.attribute:
                self._constants[node.output[0]] = node.attribute[0].t

    def of_input(self, name: str) -> _Quantisation | None:
        """None unless all its readers agree."""
        found = set()
        pending, seen = [name], {name}
        while pending:
            for node in self._readers[pending.pop()]:
                if node.op_type in _INPUT_SCALE:
                    found.add(self._given_to(node, _INPUT_SCALE[node.op_type]))
                elif node.op_type in _MOVES and node.output[0] not in seen:
                    pending.append(node.output[0])
                    seen.add(node.output[0])
        return found.pop() if len(found) == 1 else None

    def of_output(self, name: str) -> _Quantisation | None:
        node = self._writers.get(name)
        for _ in self._writers:  # a damaged graph may have a cycle
            if node is None or node.op_type not in _MOVES:
                break
            node = self._writers.get(node.input[0])
        if node is None or node.op_type not in _OUTPUT_SCALE:
            return None
        return self._given_to(node, _OUTPUT_SCALE[node.op_type])

    def codes_of(self, output: DeclaredTensor) -> DeclaredTensor | None:
        node = self._writers.get(output.name)
        if node is None or node.op_type != "DequantizeLinear":
            return None
        quantisation = self._given_to(node, _INPUT_SCALE[node.op_type])
        if quantisation is None or len(node.input) < 3 or not node.input[2]:
            return None
        zero_point = onnx.numpy_helper.to_array(self._constants[node.input[2]])
        codes = _scaled(replace(output, dtype=zero_point.dtype.name), quantisation)
        return codes if codes.scale else None

    def _given_to(self, node: onnx.NodeProto, position: int) -> _Quantisation | None:
        names = list(node.input[position : position + 2]) + ["", ""]
        scale = self._number(names[0])
        zero_point = self._number(names[1]) if names[1] else 0
        if scale is None or zero_point is None or not 0 < scale < math.inf:
            return None
        return scale, int(zero_point)

    def _number(self, name: str) -> float | None:
        """None unless it is a constant of one number, held in this file."""
        tensor = self._constants.get(name)
        if tensor is None or not tensor.data_type or math.prod(tensor.dims) != 1:
            return None
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return None
        return float(onnx.numpy_helper.to_array(tensor).item())
