"""What became of each sample, and how a later export knows which tensors it may keep.

Nothing in a ledger is believed unless the files still have the states or digests that it gives.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tensormill.core.atomic import move
from tensormill.core.file_states import StateSum, exact_state, state_of_files
from tensormill.core.junk_files import PRIVATE
from tensormill.core.natural import natural_key
from tensormill.core.records import read_json, read_records, write_json, write_records
from tensormill.exports.listing import Sample
from tensormill.exports.lists import BIN

OUTCOMES = "outcomes.jsonl"


class Tensor(TypedDict):
    sha256: str
    dtype: str
    shape: list[int]
    state: str | None  # of its file, when that was last known to have this digest


class Outcome(TypedDict):
    """It has `rejected`, or `windows`, or `tensors` and `details`."""

    source: str
    stem: str
    rejected: NotRequired[str]
    tensors: NotRequired[dict[str, Tensor]]
    source_sha256: NotRequired[str]
    source_state: NotRequired[str | None]
    details: NotRequired[dict[str, Any]]
    notes: NotRequired[list[str]]
    windows: NotRequired[list[Any]]  # each with its own `tensors` and `details`
    window: NotRequired[int]  # only in what `rows_of` gives


def tensor_path(stem: str, name: str, count: int) -> str:
    """Inside bin/, for a sample with `count` tensors. Runners take a folder for each input."""
    return f"{stem}.bin" if count == 1 else f"{name}/{stem}.bin"


def window_stem(stem: str, number: int) -> str:
    return f"{stem}_w{number}"


def rows_of(outcome: Outcome) -> list[Outcome]:
    """What a runner takes for samples: the outcome itself, or one for each of its windows."""
    if "windows" not in outcome:
        return [outcome] if "tensors" in outcome else []
    whole = outcome.copy()
    return [
        whole | one | {"stem": window_stem(outcome["stem"], number), "window": number}
        for number, one in enumerate(whole.pop("windows"))
    ]


def tensor_files(outcome: Outcome) -> list[tuple[str, Tensor]]:
    if "windows" in outcome:
        return [file for row in rows_of(outcome) for file in tensor_files(row)]
    tensors = outcome.get("tensors", {})
    return [(tensor_path(outcome["stem"], name, len(tensors)), tensors[name]) for name in tensors]


def is_in(folder: Path | str, outcome: Outcome) -> bool:
    """Whether `folder` surely holds the tensors that `outcome` describes."""
    files = tensor_files(outcome)
    return bool(files) and all(
        one["state"] == exact_state(f"{folder}/{path}") for path, one in files
    )


def is_current(outcome: Outcome, sample: Sample, state: str | None, folder: Path | str) -> bool:
    """`state` is that of the sample's source, now."""
    is_same = (outcome["stem"], outcome.get("source_state")) == (sample["stem"], state)
    return is_same and is_in(folder, outcome)


def move_tensors(outcome: Outcome, old: Path | str, new: Path | str) -> None:
    """Moving a file changes its state, so the outcome gets the new one."""
    for path, tensor in tensor_files(outcome):
        move(f"{old}/{path}", f"{new}/{path}")
        tensor["state"] = exact_state(f"{new}/{path}")


def surviving_outcomes(path: Path) -> Iterator[Outcome]:
    """What a power cut has garbled is left out, and so exported again."""
    with suppress(FileNotFoundError, ValueError):
        yield from read_records(path)


class Ledger:
    """The last export's outcomes. They lie in the result's private folder, and travel with it."""

    def __init__(self, result: Path) -> None:
        self.bin = result / BIN
        self.unfinished = result / PRIVATE / BIN  # bin/, while it is being changed
        self._outcomes = result / PRIVATE / "ledger.jsonl"
        self._tally = result / PRIVATE / "tally.json"

    @cached_property
    def tensors(self) -> Path:
        return self.bin if self.bin.exists() else self.unfinished

    def reader(self, method: str) -> "OutcomeReader":
        records: Iterator[Any] = surviving_outcomes(self._outcomes)
        return OutcomeReader(records if next(records, None) == {"method": method} else iter(()))

    def write(self, method: str, outcomes: Iterable[Outcome]) -> None:
        write_records(self._outcomes, chain([{"method": method}], outcomes), durable=False)

    def write_tally(self, fingerprint: str | None, tally: StateSum | str) -> None:
        write_json(self._tally, {"fingerprint": fingerprint, "tensors": str(tally)}, durable=False)

    def is_tallied(self, fingerprint: str) -> bool:
        """Whether bin/ was filled for `fingerprint`, and no .bin has been touched since."""
        with suppress(OSError, ValueError, LookupError):
            tally = read_json(self._tally)
            if tally["fingerprint"] == fingerprint:
                return bool(tally["tensors"] == state_of_files(self.bin, ".bin"))
        return False


class OutcomeReader:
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
