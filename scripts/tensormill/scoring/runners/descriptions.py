"""What vendors' converters write about a model's outputs: QNN's model_net.json, and ATC's JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.text import read_text
from tensormill.scoring.signature import OutputSignature

_MAX_BYTES = 256 * 10**6
_QNN_OUTPUT = 1  # a tensor's `type`
# The high byte of QNN's `data_type`. The low one has the number of bits as its hexadecimal digits.
_QNN_KINDS = {0: "int", 1: "uint", 2: "float", 3: "int", 4: "uint"}
_QNN_FIXED_POINT = (3, 4)
_QNN_BOOL = 0x508
_ATC_TYPES = {"float": "float32", "double": "float64"}


def read_description(path: Path, origin: str) -> list[OutputSignature]:
    try:
        document = json.loads(read_text(path, _MAX_BYTES, origin))
        graph = document["graph"]
        outputs = list(_of_qnn(graph) if isinstance(graph, dict) else _of_atc(document))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        outputs = []
    if not outputs:
        raise UserError(
            f"{origin} describes no outputs that we can read. `signature` takes an .onnx or "
            ".tflite model, the model_net.json of QNN's converter, or what `atc --mode=1` writes. "
            "Otherwise type it in."
        )
    return outputs


def _of_qnn(graph: Mapping[str, Any]) -> Iterator[OutputSignature]:
    for name, tensor in graph["tensors"].items():
        if tensor["type"] != _QNN_OUTPUT:
            continue
        kind, bits = divmod(tensor["data_type"], 0x100)
        dtype = "bool" if tensor["data_type"] == _QNN_BOOL else f"{_QNN_KINDS[kind]}{bits:x}"
        keys = {"name": name, "shape": tensor["dims"], "dtype": dtype}
        encoding = tensor.get("quant_params", {}).get("scale_offset", {})
        if kind in _QNN_FIXED_POINT and encoding.get("scale"):
            # QNN adds its offset to a code, where others take a zero point off.
            keys |= {"scale": encoding["scale"], "zero_point": -encoding["offset"]}
        yield OutputSignature.model_validate(keys)


def _of_atc(document: Mapping[str, Any]) -> Iterator[OutputSignature]:
    graph = document["graph"][0]  # any others are branches of it
    [last] = (operator for operator in graph["op"] if operator["type"] == "NetOutput")
    attributes = {each["key"]: each["value"] for each in graph.get("attr", ())}
    attributes |= {each["key"]: each["value"] for each in document.get("attr", ())}
    names = attributes.get("attr_model_out_nodes_name", {}).get("list", {}).get("s", [])
    tensors = last["input_desc"]
    for number, tensor in enumerate(tensors):
        # A name is NODE:PORT, and then the tensor's own if the model had one.
        parts = names[number].split(":", 2) if len(names) == len(tensors) else []
        sides = [int(side) for side in tensor.get("shape", {}).get("dim", ())]
        dtype = tensor["dtype"].lower().removeprefix("dt_")
        keys = {
            "name": parts[2] if len(parts) == 3 else str(number),
            "shape": sides if sides and min(sides) >= -1 else None,  # -2 is any number of axes
            "dtype": _ATC_TYPES.get(dtype, dtype),
        }
        yield OutputSignature.model_validate(keys)
