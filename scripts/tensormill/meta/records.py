"""What the meta jobs leave in their folders under work/, for the jobs after them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.records import Record, read_json, write_json

PIXELS = "pixels.u8"
IMAGES = "images.jsonl"
LABELS = "labels.npy"
SIZES = "sizes.json"


@dataclass(frozen=True, kw_only=True)
class SetListing(Record):
    """A dataset in one plain form, whatever it came in: labels, and pixels or image paths."""

    file_name = "listing.json"

    origin: str
    count: int
    shape: list[int] | None  # of one image in PIXELS; None if IMAGES lists files instead
    banner: int
    class_names: list[str]
    mean: list[float] | None
    std: list[float] | None
    choices: dict[str, Any]  # the format, and how it was read
    inputs: dict[str, Any]
    notes: list[str]


def read_labels(folder: Path) -> NDArray[np.int64]:
    labels: NDArray[np.int64] = np.load(folder / LABELS)
    return labels


def write_sizes(folder: Path, sizes: list[int]) -> None:
    """Each class's image count, so that tasks can be checked before any feature is computed."""
    write_json(folder / SIZES, {"sizes": sizes})


def read_sizes(folder: Path) -> list[int]:
    return list(read_json(folder / SIZES)["sizes"])


@dataclass(frozen=True, kw_only=True)
class StoredNetwork(Record):
    file_name = "model.json"

    timm: str
    size: int
    features: int
    weights_sha256: str
    file: dict[str, str] | None  # the path and digest of a user's weights; None if downloaded
    mean: list[float]
    std: list[float]
    versions: dict[str, str]


ROWS = "features.f32"  # a row for each image from `start` to `stop`; a reject's means nothing
DIGESTS = "images.sha256"  # of each usable image file, as raw bytes


class RejectedImage(NamedTuple):
    row: int  # in the listing
    path: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class FeatureShard(Record):
    file_name = "shard.json"

    start: int
    stop: int
    rejects: list[tuple[int, str, str]]  # JSON keeps only the values of each RejectedImage
    mean: list[float]
    std: list[float]
    device: str


FILES = "files"  # the piece's files, under their paths in the result


@dataclass(frozen=True, kw_only=True)
class Piece(Record):
    """A finished part of a result folder, waiting to be put in place."""

    file_name = "piece.json"

    name: str  # a set's, or a database's role
    kind: Literal["features", "tasks"]
    files: dict[str, str]  # path -> what it holds, in a few words
    lines: list[str]  # for the terminal
    summary: dict[str, Any]
    inputs: dict[str, Any]
    versions: dict[str, str] = field(default_factory=dict)
    class_sizes: list[int] = field(default_factory=list)
