"""What became of each sample, as a shard records it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from tensormill.core.atomic import move
from tensormill.core.file_states import exact_state
from tensormill.core.natural import natural_key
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
    """Either `rejected` is present, or all the other optional keys are."""

    source: str
    stem: str
    rejected: NotRequired[str]
    tensor: NotRequired[Tensor]
    # Of the image and of the .bin file, when they were last known to have the tensor's digests.
    source_state: NotRequired[str | None]
    tensor_state: NotRequired[str | None]


def read_outcomes(folder: Path) -> Iterator[Outcome]:
    return read_records(folder / OUTCOMES)


def surviving_outcomes(path: Path) -> Iterator[Outcome]:
    """Of a ledger or a shard. What is lost of the file is exported again."""
    with suppress(FileNotFoundError, ValueError):
        yield from read_records(path)


def move_tensor(outcome: Outcome, old: Path | str, new: Path | str) -> None:
    """Between two folders. Moving a file changes its state, so the outcome gets the new one."""
    name = f"{outcome['stem']}.bin"
    move(f"{old}/{name}", moved := f"{new}/{name}")
    outcome["tensor_state"] = exact_state(moved)


class Follower:
    """Looks up outcomes in a stream, for a caller who asks in the same natural order."""

    def __init__(self, outcomes: Iterator[Outcome]) -> None:
        self._outcomes = outcomes
        self._next = next(outcomes, None)

    def take(self, source: str) -> Outcome | None:
        while (found := self._next) is not None:
            if found["source"] != source and natural_key(found["source"]) > natural_key(source):
                break
            self._next = next(self._outcomes, None)
            if found["source"] == source:
                return found
        return None
