"""What became of each sample, as a shard records it."""

from collections.abc import Iterator
from pathlib import Path
from typing import NotRequired, TypedDict

from tensormill.core.records import read_records

OUTCOMES, VERSIONS, TENSORS = "outcomes.jsonl", "versions.json", "bin"


class Tensor(TypedDict):
    sha256: str
    source_sha256: str
    source_size: tuple[int, int]  # width, height
    notes: list[str]


class Outcome(TypedDict):
    """Exactly one of `tensor` and `rejected` is present."""

    source: str
    stem: str
    tensor: NotRequired[Tensor]
    rejected: NotRequired[str]


def read_outcomes(folder: Path) -> Iterator[Outcome]:
    return read_records(folder / OUTCOMES)
