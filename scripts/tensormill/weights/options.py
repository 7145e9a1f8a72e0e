"""What a conversion may be asked for, and the files that it writes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

Format = Literal["pickle", "safetensors", "npz", "pdparams", "pt"]
Reader = Literal["builtin", "tensorflow"]
Cast = Literal["float16", "bfloat16", "float32", "float64"]
Preset = Literal["bert-huggingface", "bert-paddle"]

WEIGHT_FILES: dict[Format, str] = {name: f"weights.{name}" for name in get_args(Format)}
TENSORS_TABLE = "tensors.tsv"
SKIPPED_TABLE = "skipped.tsv"


@dataclass(frozen=True)
class Rename:
    pattern: str
    to: str


@dataclass(frozen=True)
class Transpose:
    match: str
    axes: Sequence[int] = (1, 0)


@dataclass(frozen=True)
class Options:
    formats: Sequence[Format] = ("pickle",)
    protocol: int = 2
    reader: Reader = "builtin"
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    drop_optimizer: bool = False
    moving_averages: bool = False
    layer_names: bool = False
    preset: Preset | None = None
    rename: Sequence[Rename] = ()
    transpose: Sequence[Transpose] = ()
    cast: Cast | None = None
    allow_missing: Sequence[str] = ()

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "Options":
        """From a checked config entry, as JSON holds it."""
        values = {key: settings[key] for key in cls.__dataclass_fields__}
        values["rename"] = [Rename(**rule) for rule in values["rename"]]
        values["transpose"] = [Transpose(**rule) for rule in values["transpose"]]
        return cls(**values)
