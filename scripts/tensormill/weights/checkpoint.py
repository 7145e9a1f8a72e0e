"""The kinds of checkpoint, and which files in a folder make one."""

import json
import os
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.text import read_text
from tensormill.sources.sniff import HEAD_BYTES, failed_download, is_archive_name
from tensormill.torchfile import OLD_MAGIC

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")  # ends an index, and a V1 file
HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
INDEX = ".index"
DATA_SHARD = re.compile(r"(?s)(.+)\.data-(\d{5})-of-(\d{5})")
V1_SHARD = re.compile(r"(?s)(.+)-(\d{5})-of-(\d{5})")
KERAS_MAP = ".weights.json"
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras", KERAS_MAP)
_KERAS_SHARD = re.compile(r"(?s)(.+)_\d{5}\.weights\.h5")
# Only these are opened to look for V1's magic, so a folder of images costs one listing.
_MAYBE_V1 = re.compile(r"(?s)[^.]+|.*ckpt.*|.*\d")
_MAX_MAP_BYTES = 50_000_000

Kind = Literal["bundle", "v1", "keras", "graph", "safetensors", "torch", "paddle", "pickle", "npz"]

# What a search of a folder takes for a file of weights. Its bytes then say which kind it is.
_WEIGHT_FILE = re.compile(
    r"(?is)(?!(saved_model|keras_metadata|fingerprint)\.pb\Z).+\.pb"
    r"|.+\.(safetensors|pt|pth|pth\.tar|pdparams)|pytorch_model\.bin|weights\.(pickle|npz)"
    r"|.+\.(safetensors|bin)\.index\.json"
)
SHARD_MAPS: dict[str, Kind] = {".safetensors.index.json": "safetensors", ".bin.index.json": "torch"}
_HUB_SHARD = re.compile(
    r"(?s)(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})(?P<ending>\.safetensors|\.bin)"
)
# In the order in which from_pretrained looks. Beside them lie optimizer.pt and the like.
_HUB_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_SAFETENSORS_START = re.compile(rb"(?s).{4}\0{4}\{")
_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|\(dp\d")


@dataclass(frozen=True)
class Checkpoint:
    kind: Kind
    path: Path  # TensorFlow's prefix, or the file, or the map of its shards
    files: tuple[Path, ...]  # those that exist, of all that would be read
    notes: tuple[str, ...] = ()  # how it was chosen, where the user should know


def checkpoints_in(folder: Path, names: list[str]) -> list[Checkpoint]:
    """Those that the files called `names` belong to. Incomplete ones count, to be refused later."""
    present = set(names)
    groups: dict[tuple[str, Kind], list[Path]] = defaultdict(list)
    for name in sorted(names):
        owner = _owner(name, present)
        if owner and not is_junk(name):
            groups[owner].append(folder / name)
    found = [
        Checkpoint(kind, folder / stem, tuple(files)) for (stem, kind), files in groups.items()
    ]
    return [checkpoint for checkpoint in found if _is_genuine(checkpoint, present)]


def _owner(name: str, present: set[str]) -> tuple[str, Kind] | None:
    """The name and the kind of the checkpoint that a file of this name would belong to."""
    if shard := DATA_SHARD.fullmatch(name):
        return shard[1], "bundle"
    if name.endswith(INDEX) and name != INDEX:
        return name.removesuffix(INDEX), "bundle"
    shard = _KERAS_SHARD.fullmatch(name)
    if shard and shard[1] + KERAS_MAP in present:
        return shard[1] + KERAS_MAP, "keras"
    if name.lower().endswith(_KERAS_SUFFIXES):
        return name, "keras"
    if shard := V1_SHARD.fullmatch(name):
        return shard[1], "v1"
    if name + INDEX not in present and (_MAYBE_V1.fullmatch(name) or f"{name}.meta" in present):
        return name, "v1"
    return None


def _is_genuine(checkpoint: Checkpoint, present: set[str]) -> bool:
    """Other tools write `.index` files too, and TFRecord shards are named as V1's are."""
    if checkpoint.kind == "keras" or f"{checkpoint.path.name}.meta" in present:
        return True
    files = checkpoint.files
    return any(DATA_SHARD.fullmatch(file.name) for file in files) or any(map(is_table, files[:2]))


def weight_files_in(folder: Path, names: list[str]) -> list[Checkpoint]:
    """Those of the kinds that `checkpoints_in` leaves out."""
    for name in _HUB_NAMES:
        if name in names:
            return [one_file(folder / name)]
    return [
        one_file(folder / name)
        for name in sorted(names)
        if _WEIGHT_FILE.fullmatch(name) and not is_junk(name) and not _map_of(folder / name)
    ]


def one_file(path: Path) -> Checkpoint:
    """The checkpoint that this file is, or is a shard of."""
    path = _map_of(path) or path
    for ending, sharded in SHARD_MAPS.items():
        if path.name.endswith(ending):
            return Checkpoint(sharded, path, (path, *filter(Path.is_file, shards_of(path))))
    shard = _HUB_SHARD.fullmatch(path.name)
    if shard and int(shard["count"]) > 1:
        raise UserError(
            f"{path} is one of {int(shard['count']):,} shards, and {shard['stem']}{shard['ending']}"
            ".index.json is not beside it. Copy that and the other shards there, and name their "
            "folder. To convert this part alone, give it another name."
        )
    if kind := kind_of(path):
        return Checkpoint(kind, path, (path,))
    if path.suffix == ".meta":
        raise UserError(
            f"{path} holds only a graph. Copy {path.stem}{INDEX} and {path.stem}.data-* beside it."
        )
    if path.suffix.lower() in (".onnx", ".pdiparams", ".pdmodel", ".tflite", ".om"):
        raise UserError(
            f"{path} is a model exported for inference, which is not read. Name the weights that "
            "it was exported from."
        )
    raise why_unrecognised(path, "a TensorFlow, Keras, PyTorch, Paddle, safetensors or NumPy file")


def _map_of(shard: Path) -> Path | None:
    match = _HUB_SHARD.fullmatch(shard.name)
    if not match:
        return None
    weight_map = shard.with_name(f"{match['stem']}{match['ending']}.index.json")
    return weight_map if weight_map.is_file() else None


def kind_of(path: Path) -> Kind | None:
    """By its bytes. Only a graph, which has no magic number, and Paddle's pickle go by name."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if is_table(path):
        return "v1"
    if head.startswith(HDF5_MAGIC):
        return "keras"
    if _SAFETENSORS_START.match(head):
        return "safetensors"
    if OLD_MAGIC in head[:32]:
        return "torch"
    if _PICKLE_START.match(head):
        return "paddle" if path.suffix.lower().startswith(".pd") else "pickle"
    if head.startswith(b"PK"):
        return _kind_of_zip(path, head)
    return "graph" if path.suffix.lower() == ".pb" and not failed_download(head) else None


def _kind_of_zip(path: Path, head: bytes) -> Kind | None:
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):  # its reader will say so
        if b"/data.pkl" in head:
            return "torch"
        return "npz" if b".npy" in head else None
    if {"data.pkl", "version"} <= {name.partition("/")[2] for name in names}:
        return "torch"
    is_npz = names and all(name.endswith(".npy") for name in names)
    return "npz" if is_npz and not is_archive_name(path.name) else None


def is_table(path: Path) -> bool:
    if not path.is_file() or path.stat().st_size < len(TABLE_MAGIC) or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        file.seek(-len(TABLE_MAGIC), os.SEEK_END)
        return file.read() == TABLE_MAGIC


def shards_of(weight_map: Path) -> list[Path]:
    """The files that Keras's `.weights.json` or Hugging Face's `.index.json` lists."""
    try:
        listed = json.loads(read_text(weight_map, _MAX_MAP_BYTES))["weight_map"].values()
        names: set[str] = set()
        for shards in listed:  # Keras may list several for one layer
            names.update([shards] if isinstance(shards, str) else shards)
        return [weight_map.with_name(name) for name in sorted(names)]
    except json.JSONDecodeError as error:
        raise UserError(
            f"{weight_map} is not JSON at line {error.lineno}: {error.msg}. Copy it again."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{weight_map} is not a map of shards. Copy it again.") from None


def require_files(checkpoint: Path, files: list[Path]) -> None:
    missing = [file for file in files if not file.is_file()]
    if missing:
        others = f", and so are {len(missing) - 1:,} more" if len(missing) > 1 else ""
        raise UserError(
            f"{missing[0]} is missing{others}. Copy every file of {checkpoint.name} there."
        )


def why_unrecognised(path: Path, expected: str) -> UserError:
    with path.open("rb") as file:
        cause = failed_download(file.read(HEAD_BYTES))
    other = f"is cut short, or is not {expected}. Check that it is the right one, or copy it again."
    return UserError(f"{path} {cause or other}")
