"""A frozen TensorFlow graph: a binary GraphDef, whose weights are its Const nodes."""

import math
import mmap
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.weights.checkpoint import why_unrecognised
from tensormill.weights.readers.wire import Message, WireError, type_name
from tensormill.weights.tensor import (
    BLOCK_BYTES,
    DTYPES,
    MAX_RANK,
    STRING,
    Array,
    CheckpointContents,
    LazyTensor,
    numpy_type,
)

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
_MAX_VALUES = 1 << 31  # a graph has at most 2 GiB, though one value may stand for many
# A TensorProto's field for the values of each type, where they are not in `tensor_content`
_CONTENT = 4
_STRINGS = 8
# With the bytes of one number
_FIXED = {"float32": (5, 4), "float64": (6, 8), "complex64": (9, 4), "complex128": (12, 8)}
_VARINTS = {"int64": 10, "bool": 11, "float16": 13, "bfloat16": 13, "uint32": 16, "uint64": 17}
_SMALL_INTEGERS = 7
_FLOAT8 = 18


def read_frozen_graph(path: Path) -> CheckpointContents:
    with path.open("rb") as file:
        data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    contents = CheckpointContents()
    variables = []
    try:
        graph = Message(data)
        if not graph.parts(1):  # no nodes
            raise WireError
        for name, node in _nodes(graph):
            op = node.text(2)
            if op in _VARIABLE_OPS:
                variables.append(name)
            elif op == "Const":
                attributes = {entry.text(1): entry for entry in node.messages(5)}
                tensor_proto = attributes["value"].message(2).message(8)
                contents.add(_tensor(name, tensor_proto))
    except (WireError, KeyError):
        raise why_unrecognised(path, "a frozen TensorFlow graph in binary form") from None
    if variables:
        raise UserError(
            f"{path} is not frozen: it has no values for {examples(variables)}. "
            "Name the checkpoint that was saved with it."
        )
    return contents


def _nodes(graph: Message) -> Iterator[tuple[str, Message]]:
    """Those in the graph's functions, such as a loop's body, come under the function's name."""
    yield from ((node.text(1), node) for node in graph.messages(1))
    for function in graph.message(2).messages(1):
        scope = function.message(1).text(1)
        yield from ((f"{scope}/{node.text(1)}", node) for node in function.messages(3))


def _tensor(name: str, proto: Message) -> LazyTensor:
    dtype = type_name(proto.number(1))
    shape = tuple(axis.number(1) for axis in proto.message(2).messages(2))
    if len(shape) > MAX_RANK or math.prod(filter(None, shape)) > _MAX_VALUES:
        raise WireError
    if dtype not in DTYPES:
        return LazyTensor(name, dtype, shape, partial(iter, ()))
    stored = _stored_values(proto, dtype)
    count = math.prod(shape)
    if len(stored) > count or (any(proto.parts(_CONTENT)) and len(stored) < count):
        raise WireError
    return LazyTensor(name, dtype, shape, partial(_blocks, stored, count))


def _stored_values(proto: Message, dtype: str) -> Array:
    kind = numpy_type(dtype)
    data: bytes | memoryview
    if dtype == STRING:
        return np.array([bytes(text) for text in proto.parts(_STRINGS)], object)
    if any(proto.parts(_CONTENT)):
        data = proto.parts(_CONTENT)[-1]
    elif dtype in _FIXED:
        field, size = _FIXED[dtype]
        data = proto.fixed(field, size)
    elif dtype.startswith("float8"):
        data = b"".join(proto.parts(_FLOAT8))
    else:  # negative numbers take 64 bits, and 16-bit floats are kept as their bits
        field = _VARINTS.get(dtype, _SMALL_INTEGERS)
        numbers = (number % (1 << 64) for number in proto.varints(field))
        data = np.fromiter(numbers, np.uint64).astype(f"<u{kind.itemsize}").tobytes()
    if len(data) % kind.itemsize:
        raise WireError
    return np.frombuffer(data, kind)


def _blocks(stored: Array, count: int) -> Iterator[Array]:
    """The last stored value fills the rest of the tensor. With none, it is all zeros."""
    step = BLOCK_BYTES // stored.itemsize
    yield from (stored[start : start + step] for start in range(0, len(stored), step))
    zero = np.array([b""], object) if stored.dtype.hasobject else np.zeros(1, stored.dtype)
    filler = stored[-1:] if len(stored) else zero
    for left in range(count - len(stored), 0, -step):
        yield filler.repeat(min(left, step))
