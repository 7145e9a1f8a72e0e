"""What a conversion may be asked for, and the files that it writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from tensormill.core.request import Request, Untracked
from tensormill.sources.limits import SourceLimits

Format = Literal["pickle", "safetensors", "npz", "pdparams", "pt"]
Reader = Literal["builtin", "tensorflow"]
Cast = Literal["float16", "bfloat16", "float32", "float64"]
Preset = Literal["bert-huggingface", "bert-paddle"]
# A result folder; one file, which must be new; or arrays in memory, which may be pickled too.
OutputKind = Literal["folder", "file", "arrays"]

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
class WeightsLocation:
    """As the user gave it, but with no password or signature in `url`."""

    url: str
    sha256: str | None = None
    inside: str | None = None
    encoding: str | None = None


@dataclass(frozen=True, kw_only=True)
class ConvertOptions:
    """An entry of the config's `weights` section, which describes each of them."""

    source: WeightsLocation
    like: WeightsLocation | None = None
    allow_missing: Sequence[str] = ()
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


@dataclass(frozen=True, kw_only=True)
class ConvertRequest(Request):
    options: ConvertOptions
    out: Untracked[Path | None]  # only arrays can do without one
    output_kind: Untracked[OutputKind] = "folder"
    # Where an archive or a download was staged. Other checkpoints are read where they are.
    staged_source: Untracked[Path | None] = None
    staged_like: Untracked[Path | None] = None
    # For the search of a folder: the folders to leave out, and when to give up.
    avoid: Untracked[Sequence[Path]] = ()
    max_entries: Untracked[int] = SourceLimits.entries
