"""A dataset in one plain form, whatever it came in: labels, and pixels or image paths."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.records import Record, read_json, write_json

PIXELS, IMAGES, LABELS, SIZES = "pixels.u8", "images.jsonl", "labels.npy", "sizes.json"


@dataclass(frozen=True, kw_only=True)
class Listing(Record):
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
