"""The declarations in a TFLite file."""

import ast
import json
import math
import struct
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from ai_edge_litert import schema_py_generated as schema
from flatbuffers.table import Table

from tensormill.core.errors import UserError
from tensormill.core.text import decode, detect_encoding
from tensormill.scoring.model_files.declared import (
    FREE,
    QUANTISED_TYPES,
    DeclaredTensor,
    ModelFile,
    ultralytics_facts,
)

_TYPES = {code: name.lower() for name, code in vars(schema.TensorType).items() if name.isupper()}
_POSTPROCESS = b"TFLite_Detection_PostProcess"
_POSTPROCESS_SHAPES = ((1, FREE, 4), (1, FREE), (1, FREE), (1,))  # boxes, classes, scores, count
_MAX_PACKED_BYTES = 16_000_000
# LiteRT has no classes for metadata_schema.fbs. These are the offsets of the fields that we read.
_MODEL_GRAPHS, _GRAPH_OUTPUTS, _TENSOR_FILES, _FILE_NAME, _FILE_TYPE = 10, 10, 16, 4, 8
_LABEL_FILES = (2, 3)  # names along an axis, and names for a tensor's values


def read_tflite(path: Path, origin: str) -> ModelFile:
    try:
        model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
        graph = model.subgraphs[0]  # the one that an interpreter runs
        return ModelFile(
            inputs=_tensors(model, graph.inputs),
            outputs=_tensors(model, graph.outputs),
            facts=_facts(model, path, origin),
            ends_in_nms=_postprocess_shapes(model).keys() == set(_numbers(graph.outputs)),
        )
    except (struct.error, IndexError, TypeError, ValueError):  # FlatBuffers checks nothing itself
        raise UserError(f"{origin} is damaged or cut short. Copy or export it again.") from None


def _tensors(model: Any, indexes: Any) -> tuple[DeclaredTensor, ...]:
    aliases = {}
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex == 0:
            for entry in (signature.inputs or []) + (signature.outputs or []):
                aliases[entry.tensorIndex] = entry.name.decode()
    known_shapes = _postprocess_shapes(model)
    declared = []
    for index in indexes:
        tensor = _declared(model.subgraphs[0].tensors[index])
        shape = tensor.shape or known_shapes.get(index, tensor.shape)
        declared.append(replace(tensor, shape=shape, alias=aliases.get(index)))
    return tuple(declared)


def _numbers(vector: Any) -> list[Any]:
    return [] if vector is None else list(vector.tolist())


def _declared(tensor: Any) -> DeclaredTensor:
    sides = _numbers(tensor.shapeSignature) or _numbers(tensor.shape)
    shape = tuple(side if side > 0 else FREE for side in sides)
    declared = DeclaredTensor(
        name=(tensor.name or b"").decode(errors="replace"),
        dtype=_TYPES.get(tensor.type, "object"),
        shape=shape if shape or tensor.hasRank else None,
    )
    if tensor.quantization is None or declared.dtype not in QUANTISED_TYPES:
        return declared
    scales = _numbers(tensor.quantization.scale)
    if len(scales) != 1 or not 0 < scales[0] < math.inf:
        return declared
    zero_points = _numbers(tensor.quantization.zeroPoint) or [0]
    return replace(declared, scale=scales[0], zero_point=zero_points[0])


def _postprocess_shapes(model: Any) -> dict[int, tuple[int, ...]]:
    """By tensor. The converter records none for the outputs of TFLite's own NMS."""
    shapes: dict[int, tuple[int, ...]] = {}
    for operator in model.subgraphs[0].operators or ():
        if model.operatorCodes[operator.opcodeIndex].customCode == _POSTPROCESS:
            shapes.update(zip(_numbers(operator.outputs), _POSTPROCESS_SHAPES, strict=False))
    return shapes


def _facts(model: Any, path: Path, origin: str) -> dict[str, Any]:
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


def _label_files(model: Any) -> list[str]:
    """Those that TFLite's own metadata attaches to the outputs. The first is the default."""
    graphs = []
    for entry in model.metadata or ():
        contents = model.buffers[entry.buffer].data
        if entry.name == b"TFLITE_METADATA" and contents is not None:
            root = Table(contents.tobytes(), 0)
            graphs = _tables(Table(root.Bytes, root.Indirect(0)), _MODEL_GRAPHS)
    names = []
    for output in _tables(graphs[0], _GRAPH_OUTPUTS) if graphs else ():
        for file in _tables(output, _TENSOR_FILES):
            name, kind = file.Offset(_FILE_NAME), file.Offset(_FILE_TYPE)
            if name and kind and file.Bytes[file.Pos + kind] in _LABEL_FILES:
                names.append(file.String(file.Pos + name).decode())
    return names


def _tables(parent: Any, field: int) -> list[Any]:
    offset = parent.Offset(field)
    if not offset:
        return []
    start = parent.Vector(offset)
    pointers = range(start, start + 4 * parent.VectorLen(offset), 4)
    return [Table(parent.Bytes, parent.Indirect(pointer)) for pointer in pointers]
