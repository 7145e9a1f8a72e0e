"""What became of each sample, as a shard records it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from tensormill.core.records import read_records

OUTCOMES, TENSORS = "outcomes.jsonl", "bin"


class Tensor(TypedDict):
    """Sizes are height, width."""

    sha256: str
    size: tuple[int, int]
    placement: tuple[float, float, float, float]  # the fields of a Placement
    source_sha256: str
    source_format: str
    source_size: tuple[int, int]  # as decoded
    upright_size: tuple[int, int]
    notes: list[str]


class Outcome(TypedDict):
    """Exactly one of `tensor` and `rejected` is present."""

    source: str
    stem: str
    tensor: NotRequired[Tensor]
    rejected: NotRequired[str]


def read_outcomes(folder: Path) -> Iterator[Outcome]:
    return read_records(folder / OUTCOMES)
