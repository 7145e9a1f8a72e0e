"""The declarations in an ONNX file. The field numbers are those of onnx.proto."""

import math
import struct
from collections import defaultdict
from dataclasses import dataclass, replace

from tensormill.core.protobuf import Message, WireError
from tensormill.scoring.model_files.declared import (
    FREE,
    DeclaredTensor,
    ModelFile,
    ultralytics_facts,
)

_MODEL_GRAPH, _MODEL_METADATA = 7, 14
_ENTRY_KEY, _ENTRY_VALUE = 1, 2
_GRAPH_NODE, _GRAPH_INITIALIZER, _GRAPH_INPUT, _GRAPH_OUTPUT = 1, 5, 11, 12
_VALUE_NAME, _VALUE_TYPE = 1, 2
_TYPE_TENSOR, _TYPE_ELEMENT, _TYPE_SHAPE = 1, 1, 2
_SHAPE_SIDE, _SIDE_VALUE = 1, 1
_NODE_INPUT, _NODE_OUTPUT, _NODE_OPERATOR, _NODE_ATTRIBUTE = 1, 2, 4, 5
_ATTRIBUTE_TENSOR = 5
_TENSOR_TYPE, _TENSOR_FLOATS, _TENSOR_INTS, _TENSOR_NAME, _TENSOR_RAW = 2, 4, 5, 8, 9

_TYPES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    8: "string",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    16: "bfloat16",
}
_STRUCT_CODES = {
    "float32": "f",
    "float16": "e",
    "uint8": "B",
    "int8": "b",
    "uint16": "H",
    "int16": "h",
}
_QUANTISED = ("uint8", "int8", "uint16", "int16")
# Operators that leave the meaning of their first input's codes as it is.
_MOVES = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Slice")
# Which of an operator's inputs is the scale of its first input, and which that of its output.
# The zero point follows the scale.
_INPUT_SCALE = {"DequantizeLinear": 1, "QLinearConv": 1, "QLinearMatMul": 1}
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}

_Quantisation = tuple[float, int]  # a scale and a zero point


@dataclass(frozen=True)
class _Node:
    operator: str
    inputs: list[str]
    output: str


def read_onnx(data: memoryview, origin: str) -> ModelFile:
    model = Message(data)
    graph = model.message(_MODEL_GRAPH)
    outputs = [_declared(value) for value in graph.messages(_GRAPH_OUTPUT)]
    if not outputs:
        raise WireError("it has no outputs")
    constants = {tensor.text(_TENSOR_NAME): tensor for tensor in graph.messages(_GRAPH_INITIALIZER)}
    listed = [_declared(value) for value in graph.messages(_GRAPH_INPUT)]
    inputs = [tensor for tensor in listed if tensor.name not in constants]  # old files list weights
    if any(tensor.dtype in _QUANTISED for tensor in inputs + outputs):
        scales = _Scales(graph, constants)
        inputs = [_scaled(tensor, scales.of_input(tensor.name)) for tensor in inputs]
        outputs = [_scaled(tensor, scales.of_output(tensor.name)) for tensor in outputs]
    entries = model.messages(_MODEL_METADATA)
    metadata = {entry.text(_ENTRY_KEY): entry.text(_ENTRY_VALUE) for entry in entries}
    return ModelFile(
        inputs=tuple(inputs), outputs=tuple(outputs), facts=ultralytics_facts(metadata, origin)
    )


def _declared(value: Message) -> DeclaredTensor:
    tensor = value.message(_VALUE_TYPE).message(_TYPE_TENSOR)
    shape = None
    if tensor.parts(_TYPE_SHAPE):
        sides = tensor.message(_TYPE_SHAPE).messages(_SHAPE_SIDE)
        sizes = [_signed(side.number(_SIDE_VALUE)) for side in sides]
        shape = tuple(size if size > 0 else FREE for size in sizes)
    dtype = _TYPES.get(tensor.number(_TYPE_ELEMENT), "unknown")
    return DeclaredTensor(name=value.text(_VALUE_NAME), dtype=dtype, shape=shape)


def _signed(varint: int) -> int:
    return varint - 2**64 if varint >= 2**63 else varint


def _scaled(tensor: DeclaredTensor, quantisation: _Quantisation | None) -> DeclaredTensor:
    if quantisation is None or tensor.dtype not in _QUANTISED:
        return tensor
    scale, zero_point = quantisation
    return replace(tensor, scale=scale, zero_point=zero_point)


class _Scales:
    """An ONNX tensor has no scale of its own: the operator that reads or writes it has one."""

    def __init__(self, graph: Message, initializers: dict[str, Message]) -> None:
        self._constants = dict(initializers)
        self._readers: dict[str, list[_Node]] = defaultdict(list)
        self._writers: dict[str, _Node] = {}
        for message in graph.messages(_GRAPH_NODE):
            inputs = [str(name, "utf-8", "replace") for name in message.parts(_NODE_INPUT)]
            node = _Node(message.text(_NODE_OPERATOR), inputs, message.text(_NODE_OUTPUT))
            if inputs:
                self._readers[inputs[0]].append(node)
                self._writers[node.output] = node
            elif node.operator == "Constant":
                attribute = message.message(_NODE_ATTRIBUTE)
                self._constants[node.output] = attribute.message(_ATTRIBUTE_TENSOR)

    def of_input(self, name: str) -> _Quantisation | None:
        """None unless all its readers agree."""
        found = set()
        pending, seen = [name], {name}
        while pending:
            for node in self._readers[pending.pop()]:
                if node.operator in _INPUT_SCALE:
                    found.add(self._given_to(node, _INPUT_SCALE[node.operator]))
                elif node.operator in _MOVES and node.output not in seen:
                    pending.append(node.output)
                    seen.add(node.output)
        return found.pop() if len(found) == 1 else None

    def of_output(self, name: str) -> _Quantisation | None:
        node = self._writers.get(name)
        for _ in self._writers:  # a damaged graph may have a cycle
            if node is None or node.operator not in _MOVES:
                break
            node = self._writers.get(node.inputs[0])
        if node is None or node.operator not in _OUTPUT_SCALE:
            return None
        return self._given_to(node, _OUTPUT_SCALE[node.operator])

    def _given_to(self, node: _Node, position: int) -> _Quantisation | None:
        scale_name, zero_point_name, *_ = node.inputs[position:] + ["", ""]
        scale = self._number(scale_name)
        zero_point = self._number(zero_point_name) if zero_point_name else 0
        if scale is None or zero_point is None or not 0 < scale < math.inf:
            return None
        return scale, int(zero_point)

    def _number(self, name: str) -> float | None:
        """None unless it is a constant that holds one number."""
        tensor = self._constants.get(name)
        code = _STRUCT_CODES.get(_TYPES.get(tensor.number(_TENSOR_TYPE), "")) if tensor else None
        if tensor is None or code is None:
            return None
        size = struct.calcsize(code)
        raw = b"".join(tensor.parts(_TENSOR_RAW)) or tensor.fixed(_TENSOR_FLOATS, 4)
        if not raw:  # narrower types are kept as the low bytes of integers
            numbers = tensor.varints(_TENSOR_INTS)
            raw = b"".join(number.to_bytes(10, "little")[:size] for number in numbers)
        return float(struct.unpack(f"<{code}", raw)[0]) if len(raw) == size else None
