"""The declarations in a TFLite file. The slots are those of schema.fbs and metadata_schema.fbs."""

import ast
import json
import math
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.protobuf import WireError
from tensormill.core.text import decode, detect_encoding
from tensormill.scoring.model_files.declared import (
    FREE,
    DeclaredTensor,
    ModelFile,
    ultralytics_facts,
)

_MODEL_CODES, _MODEL_GRAPHS, _MODEL_BUFFERS, _MODEL_METADATA, _MODEL_SIGNATURES = 1, 2, 4, 6, 7
_GRAPH_TENSORS, _GRAPH_INPUTS, _GRAPH_OUTPUTS, _GRAPH_OPERATORS = 0, 1, 2, 3
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_NAME, _TENSOR_QUANTISATION = 0, 1, 3, 4
_TENSOR_OPEN_SHAPE, _TENSOR_HAS_RANK = 7, 8
_SCALES, _ZERO_POINTS = 2, 3
_OPERATOR_CODE, _OPERATOR_OUTPUTS, _CODE_CUSTOM = 0, 2, 1
_SIGNATURE_INPUTS, _SIGNATURE_OUTPUTS, _SIGNATURE_GRAPH = 0, 1, 4
_ENTRY_NAME, _ENTRY_INDEX = 0, 1  # of a signature's tensor, and of a buffer of metadata
_BUFFER_DATA = 0
_DESCRIBED_GRAPHS, _DESCRIBED_OUTPUTS, _DESCRIBED_FILES = 3, 3, 6
_FILE_NAME, _FILE_TYPE = 0, 2
_LABEL_FILES = (2, 3)  # names along an axis, and names for a tensor's values

_TYPES = {
    0: "float32",
    1: "float16",
    2: "int32",
    3: "uint8",
    4: "int64",
    5: "string",
    6: "bool",
    7: "int16",
    9: "int8",
    10: "float64",
    12: "uint64",
    15: "uint32",
    16: "uint16",
    18: "bfloat16",
}
_QUANTISED = ("uint8", "int8", "uint16", "int16")
_POSTPROCESS = "TFLite_Detection_PostProcess"
_POSTPROCESS_SHAPES = ((1, FREE, 4), (1, FREE), (1, FREE), (1,))  # boxes, classes, scores, count
_MAX_PACKED_BYTES = 16_000_000


class _Table:
    """A FlatBuffers table. An absent field is zero, or empty."""

    def __init__(self, data: memoryview, pointer: int = 0) -> None:
        self._data = data
        self._start = self._follow(pointer)
        self._offsets = self._start - self._read("i", self._start)

    def number(self, slot: int, code: str) -> int:
        position = self._field(slot)
        return self._read(code, position) if position else 0

    def numbers(self, slot: int, code: str) -> list[Any]:
        items = self.contents(slot, struct.calcsize(code))
        return [number for (number,) in struct.iter_unpack(f"<{code}", items)]

    def text(self, slot: int) -> str:
        return str(self.contents(slot), "utf-8", "replace")

    def contents(self, slot: int, item_bytes: int = 1) -> memoryview:
        positions = self._items(slot, item_bytes)
        return self._data[positions.start : positions.stop]

    def table(self, slot: int) -> "_Table | None":
        position = self._field(slot)
        return _Table(self._data, position) if position else None

    def tables(self, slot: int) -> list["_Table"]:
        return [_Table(self._data, position) for position in self._items(slot, 4)]

    def _items(self, slot: int, item_bytes: int) -> range:
        position = self._field(slot)
        if not position:
            return range(0)
        vector = self._follow(position)
        end = vector + 4 + self._read("I", vector) * item_bytes
        if end > len(self._data):
            raise WireError("a value runs past its end")
        return range(vector + 4, end, item_bytes)

    def _field(self, slot: int) -> int:
        entry = 4 + 2 * slot
        if entry >= self._read("H", self._offsets):
            return 0
        offset = self._read("H", self._offsets + entry)
        return self._start + offset if offset else 0

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _read(self, code: str, position: int) -> int:
        if not 0 <= position <= len(self._data) - struct.calcsize(code):
            raise WireError("a value runs past its end")
        return int(struct.unpack_from(f"<{code}", self._data, position)[0])


def is_tflite(data: memoryview) -> bool:
    return data[4:8] == b"TFL3"


def read_tflite(data: memoryview, path: Path, origin: str) -> ModelFile:
    model = _Table(data)
    try:
        graph = model.tables(_MODEL_GRAPHS)[0]  # the one that an interpreter runs
        return ModelFile(
            inputs=_tensors(model, graph, _GRAPH_INPUTS, _SIGNATURE_INPUTS),
            outputs=_tensors(model, graph, _GRAPH_OUTPUTS, _SIGNATURE_OUTPUTS),
            facts=_facts(model, path, origin),
        )
    except IndexError:
        raise WireError("it refers to a part that it lacks") from None


def _tensors(
    model: _Table, graph: _Table, graph_slot: int, signature_slot: int
) -> tuple[DeclaredTensor, ...]:
    aliases = {}
    for signature in model.tables(_MODEL_SIGNATURES):
        if signature.number(_SIGNATURE_GRAPH, "I") == 0:
            for entry in signature.tables(signature_slot):
                aliases[entry.number(_ENTRY_INDEX, "I")] = entry.text(_ENTRY_NAME)
    tensors = graph.tables(_GRAPH_TENSORS)
    known_shapes = _postprocess_shapes(model, graph)
    declared = []
    for index in graph.numbers(graph_slot, "i"):
        tensor = _declared(tensors[index])
        shape = tensor.shape or known_shapes.get(index, tensor.shape)
        declared.append(replace(tensor, shape=shape, alias=aliases.get(index)))
    return tuple(declared)


def _declared(tensor: _Table) -> DeclaredTensor:
    sides = tensor.numbers(_TENSOR_OPEN_SHAPE, "i") or tensor.numbers(_TENSOR_SHAPE, "i")
    has_rank = bool(sides or tensor.number(_TENSOR_HAS_RANK, "B"))
    declared = DeclaredTensor(
        name=tensor.text(_TENSOR_NAME),
        dtype=_TYPES.get(tensor.number(_TENSOR_TYPE, "b"), "unknown"),
        shape=tuple(side if side > 0 else FREE for side in sides) if has_rank else None,
    )
    quantisation = tensor.table(_TENSOR_QUANTISATION)
    if quantisation is None or declared.dtype not in _QUANTISED:
        return declared
    scales = quantisation.numbers(_SCALES, "f")
    if len(scales) != 1 or not 0 < scales[0] < math.inf:
        return declared
    zero_points = quantisation.numbers(_ZERO_POINTS, "q") or [0]
    return replace(declared, scale=scales[0], zero_point=zero_points[0])


def _postprocess_shapes(model: _Table, graph: _Table) -> dict[int, tuple[int, ...]]:
    """By tensor. The converter records none for the outputs of TFLite's own NMS."""
    codes = [code.text(_CODE_CUSTOM) for code in model.tables(_MODEL_CODES)]
    if _POSTPROCESS not in codes:
        return {}
    shapes: dict[int, tuple[int, ...]] = {}
    for operator in graph.tables(_GRAPH_OPERATORS):
        if codes[operator.number(_OPERATOR_CODE, "I")] == _POSTPROCESS:
            outputs = operator.numbers(_OPERATOR_OUTPUTS, "i")
            shapes.update(zip(outputs, _POSTPROCESS_SHAPES, strict=False))
    return shapes


def _facts(model: _Table, path: Path, origin: str) -> dict[str, Any]:
    """From the zip archive that metadata writers append to the model."""
    packed = _packed_files(path, origin)
    for data in packed.values():
        metadata = _as_mapping(data)
        if "names" in metadata:
            return ultralytics_facts(metadata, origin)
    for name in _label_files(model):
        if name in packed:
            return {"classes": _labels(packed[name], f"{name} in {origin}")}
    return {}


def _labels(data: bytes, origin: str) -> list[str]:
    try:
        text = decode(data, detect_encoding(data))
    except UnicodeDecodeError:
        raise UserError(f"{origin} is not text. Pack the labels again, in UTF-8.") from None
    return [line.strip() for line in text.rstrip().split("\n")]


def _packed_files(path: Path, origin: str) -> dict[str, bytes]:
    if not zipfile.is_zipfile(path):
        return {}
    packed = {}
    budget = _MAX_PACKED_BYTES
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.file_size <= budget:  # what is larger is no list of labels
                    budget -= member.file_size
                    packed[member.filename] = archive.read(member)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        raise UserError(
            f"{origin} has damaged metadata at its end. Copy or export the model again."
        ) from None
    return packed


def _as_mapping(data: bytes) -> dict[str, Any]:
    """Ultralytics packs its metadata as JSON, and used to pack it as a Python dict."""
    if not data.startswith(b"{"):
        return {}
    for parse in (json.loads, ast.literal_eval):
        try:
            return dict(parse(data.decode()))
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            continue
    return {}


def _label_files(model: _Table) -> list[str]:
    """Those that TFLite's own metadata attaches to the outputs. The first is the default."""
    names = []
    for entry in model.tables(_MODEL_METADATA):
        if entry.text(_ENTRY_NAME) != "TFLITE_METADATA":
            continue
        buffer = model.tables(_MODEL_BUFFERS)[entry.number(_ENTRY_INDEX, "I")]
        contents = buffer.contents(_BUFFER_DATA)
        graphs = _Table(contents).tables(_DESCRIBED_GRAPHS) if contents else []
        for output in graphs[0].tables(_DESCRIBED_OUTPUTS) if graphs else []:
            for file in output.tables(_DESCRIBED_FILES):
                if file.number(_FILE_TYPE, "b") in _LABEL_FILES:
                    names.append(file.text(_FILE_NAME))
    return names
