"""A model's description, whatever its format."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tensormill.core.console import say
from tensormill.scoring.signature import BFLOAT16, TYPES, OutputSignature

FREE = -1  # a side that the model leaves open
QUANTISED_TYPES = ("uint8", "int8", "uint16", "int16")
_TASKS_WITH_BOXES = ("detect", "segment", "pose", "obb")
_ULTRALYTICS_TYPES: dict[str, type] = {
    "end2end": bool,
    "kpt_shape": list,
    "stride": int,
    "args": dict,
}


@dataclass(frozen=True, kw_only=True)
class DeclaredTensor:
    name: str
    dtype: str  # as NumPy names it
    shape: tuple[int, ...] | None  # with the batch axis. None if not even the rank is declared
    scale: float | None = None  # value = (code - zero_point) * scale
    zero_point: int = 0
    alias: str | None = None  # its name in a TFLite model's signature

    @property
    def signature(self) -> OutputSignature:
        return OutputSignature(
            name=self.name,
            shape=self.shape,
            dtype=self.dtype if self.dtype in TYPES and self.dtype != BFLOAT16 else None,
            scale=(self.scale,) if self.scale else (),
            zero_point=(self.zero_point,) if self.scale else (),
        )


@dataclass(frozen=True, kw_only=True)
class ModelFile:
    inputs: tuple[DeclaredTensor, ...]  # in the model's order, as are the outputs
    outputs: tuple[DeclaredTensor, ...]
    facts: dict[str, Any] = field(default_factory=dict)  # for `OutputsRecord.model`
    ends_in_nms: bool = False  # TFLite's own, whose outputs are finished boxes
    # Float outputs as they are before a last step that dequantises them. Converters drop that step.
    codes: tuple[DeclaredTensor, ...] = ()

    @property
    def signature(self) -> list[OutputSignature]:
        return [output.signature for output in self.outputs]

    @property
    def device_signature(self) -> list[OutputSignature]:
        codes = {output.name: output for output in self.codes}
        return [codes.get(output.name, output).signature for output in self.outputs]

    @property
    def fixed_batch(self) -> int | None:
        shape = self.inputs[0].shape if self.inputs else None
        return shape[0] if shape and shape[0] != FREE else None

    @property
    def head(self) -> str | None:
        """The head that its operators or its metadata call for."""
        if self.ends_in_nms:
            return "boxes"
        if self.facts.get("task") in _TASKS_WITH_BOXES:
            return "yolov8"
        if self.facts.keys() == {"classes", "stride"} and self._gives_rows:
            return "yolov5"  # its own repository writes only these two, for classifiers too
        return None

    @property
    def _gives_rows(self) -> bool:
        return any(len(output.shape or ()) == 3 for output in self.outputs)


def ultralytics_facts(metadata: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """In ONNX files every value is written with `str()`, and in TFLite files as JSON."""
    facts: dict[str, Any] = {}
    if "names" in metadata:
        classes = _class_names(_literal(metadata["names"]))
        if classes:
            facts["classes"] = classes
        else:
            say(f"{origin} has `names` in its metadata, but they are no list of classes.")
    if "stride" not in metadata:  # others may mean something else by `task` or `args`
        return facts
    for key in ("task", "head"):
        if isinstance(metadata.get(key), str):
            facts[key] = metadata[key]
    for key, wanted in _ULTRALYTICS_TYPES.items():
        value = _literal(metadata.get(key))
        if isinstance(value, wanted):
            facts[key] = value
    return facts


def _literal(value: Any) -> Any:
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value)
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            return None
    return list(value) if isinstance(value, tuple) else value


def _class_names(names: Any) -> list[str] | None:
    if isinstance(names, dict):
        by_number = {str(number): name for number, name in names.items()}
        names = [by_number.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or None in names:
        return None
    return [str(name) for name in names]
