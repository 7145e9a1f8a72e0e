"""What became of each sample, and how a later export knows which tensors it may keep.

Nothing in a ledger is believed unless the files still have the states or digests that it gives.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from tensormill.core.atomic import move
from tensormill.core.digests import has_digest, tensor_digest
from tensormill.core.disk import flush_filesystem
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state, state_of_files
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import Manifest
from tensormill.core.natural import natural_key
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records, write_json, write_records
from tensormill.core.user_code import Dependencies
from tensormill.exports.durability import FLUSHED, is_intact
from tensormill.exports.listing import ListedSample
from tensormill.exports.lists import BIN

KILLED = "killed"  # in place of a tally's fingerprint, so that the next run tries a sample again
_WRITEBACK_SECONDS = 120  # by then the system has stored its cache unasked, so a flush is quick


class TensorRecord(TypedDict):
    xxh128: str
    sha256: NotRequired[str]  # once the output `checksums` has needed it
    dtype: str
    shape: list[int]
    state: str | None  # of its file, when that was last known to have this digest


class Outcome(TypedDict):
    """It has `rejected`, or `windows`, or `tensors` and `details`.

    It is a plain dict because an export writes and reads millions of them.
    """

    source: str
    stem: str
    rejected: NotRequired[str]
    was_killed: NotRequired[bool]  # with `rejected`: the next run must try it again
    tensors: NotRequired[dict[str, TensorRecord]]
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
    shared = outcome.copy()
    windows = shared.pop("windows")
    return [
        shared | window | {"stem": window_stem(outcome["stem"], number), "window": number}
        for number, window in enumerate(windows)
    ]


def tensor_files(outcome: Outcome) -> list[tuple[str, TensorRecord]]:
    """Each of its tensors, after its path in bin/."""
    if "windows" in outcome:
        return [file for row in rows_of(outcome) for file in tensor_files(row)]
    tensors = outcome.get("tensors", {})
    return [(tensor_path(outcome["stem"], name, len(tensors)), tensors[name]) for name in tensors]


def is_in(folder: Path | str, outcome: Outcome) -> bool:
    """Whether `folder` surely holds the tensors that `outcome` describes."""
    files = tensor_files(outcome)
    for path, tensor in files:
        if not tensor["state"] or tensor["state"] != exact_state(f"{folder}/{path}"):
            return False
    return bool(files)


def read_tensor(folder: str, path: str, tensor: TensorRecord) -> bytes:
    """Takes one of `tensor_files`."""
    data = Path(folder, path).read_bytes()
    if tensor_digest(data) != tensor["xxh128"]:
        raise UserError(f"{folder}/{path} has changed since it was made. Delete it and run again.")
    return data


def is_current(
    outcome: Outcome, sample: ListedSample, source_state: str | None, folder: Path | str
) -> bool:
    if outcome["stem"] != sample["stem"] or outcome.get("source_state") != source_state:
        return False
    return is_in(folder, outcome)


def move_tensors(outcome: Outcome, old: Path | str, new: Path | str) -> None:
    """Moving a file changes its state, so the outcome gets the new one."""
    for path, tensor in tensor_files(outcome):
        move(f"{old}/{path}", f"{new}/{path}")
        tensor["state"] = exact_state(f"{new}/{path}")


def surviving_outcomes(path: Path, start: int = 0) -> Iterator[Outcome]:
    """What a power cut has garbled is left out, and so exported again."""
    with suppress(FileNotFoundError, ValueError):
        yield from read_records(path, start)


def without_states(outcome: Outcome) -> Outcome:
    """So that its tensors count only if their digests are right."""
    for _, tensor in tensor_files(outcome):
        tensor["state"] = None
    return outcome


@dataclass(frozen=True)
class Tally:
    """Written when an export has ended. It lets a plan vouch for bin/ without the ledger."""

    fingerprint: str | None  # of the plan's step for the tensors
    tensors: str  # the `StateSum` of bin/
    epoch: str | None = None  # see exports/durability.py
    shards: int = 0  # that the last job waited for


class Ledger:
    """The last export's outcomes. They lie in the result's private folder, and travel with it."""

    def __init__(self, result: Path) -> None:
        self.bin = result / BIN
        self.unfinished = result / PRIVATE / BIN  # bin/, while it is being changed
        self.dependency_record = result / PRIVATE / "dependencies.json"  # for the plan
        self.listing_record = result / PRIVATE / "listing_dependencies.json"  # of its `samples`
        self._result = result
        self._outcomes = result / PRIVATE / "ledger.jsonl"  # a header, and then the outcomes
        self._tally = result / PRIVATE / "tally.json"

    @cached_property
    def tensors(self) -> Path:
        return self.bin if self.bin.exists() else self.unfinished

    @cached_property
    def is_intact(self) -> bool:
        """Whether a file that has kept its state has surely kept its bytes."""
        tally = self._read_tally()
        return tally is not None and is_intact(self._result, tally.epoch)

    @property
    def may_be_garbled(self) -> bool:
        """Whether the last export ended unflushed, and the system has lost its cache since."""
        tally = self._read_tally()
        return tally is not None and tally.epoch is not None and not self.is_intact

    @property
    def shards(self) -> int:
        tally = self._read_tally()
        return tally.shards if tally else 0

    def dependencies(self, method: str) -> Dependencies | None:
        """What the tensors were made from. None if that has changed, so that none may be kept."""
        with suppress(FileNotFoundError, ValueError):
            for header in read_records(self._outcomes, stop=1):
                dependencies = Dependencies.from_json(header.get("dependencies", {}))
                if header.get("method") == method and not dependencies.changes():
                    return dependencies
        return None

    def outcomes(self) -> Iterator[Outcome]:
        """By whatever method they were made."""
        return surviving_outcomes(self._outcomes, start=1)

    def reader(self, method: str) -> "OutcomeReader":
        """Of the outcomes that may be reused."""
        if self.dependencies(method) is None:
            return OutcomeReader(iter(()))
        if self.is_intact:
            return OutcomeReader(self.outcomes())
        return OutcomeReader(map(without_states, self.outcomes()))

    def write(self, method: str, dependencies: Dependencies, outcomes: Iterable[Outcome]) -> None:
        self._tally.unlink(missing_ok=True)
        header = {"method": method, "dependencies": dependencies.as_json()}
        write_records(self._outcomes, chain([header], outcomes))

    def write_tally(self, tally: Tally) -> None:
        write_json(self._tally, vars(tally))

    def is_tallied(self, fingerprint: str | None) -> bool:
        """Whether bin/ was filled for `fingerprint`, and no .bin has been touched or lost since."""
        tally = self._read_tally()
        if tally is None or tally.fingerprint != fingerprint:
            return False
        try:
            if tally.tensors != state_of_files(self.bin, ".bin"):
                return False
            if tally.epoch == FLUSHED:
                return True
            if is_intact(self._result, tally.epoch):
                if time.time() - self._tally.stat().st_mtime > _WRITEBACK_SECONDS:
                    self._mark_flushed(tally)
                return True
            if not self._matches_manifest():
                return False
        except (OSError, UserError, ImportError):  # a bare Snakemake lacks xxhash; jobs have it
            return False
        self._mark_flushed(tally)
        return True

    def why_not_tallied(self) -> str | None:
        """For `tensormill status`, where the cause is not a user's change to bin/."""
        tally = self._read_tally()
        if tally and tally.fingerprint == KILLED:
            return "a sample's process was killed, so it will be tried again"
        if self.may_be_garbled:
            return "its files differ from its manifest, perhaps after a power cut"
        return None

    def _matches_manifest(self) -> bool:
        outputs = Manifest.read(self._result).outputs
        progress = Progress(f"check {self._result} after a restart", "files", len(outputs))
        files = progress.counting(outputs.items())
        return all(has_digest(self._result / name, digest) for name, digest in files)

    def _mark_flushed(self, tally: Tally) -> None:
        """So that no later restart makes anyone read all the tensors."""
        with suppress(OSError):  # the project may be read-only
            flush_filesystem(self._result)
            if self._read_tally() == tally:  # or another run has replaced the tensors meanwhile
                self.write_tally(replace(tally, epoch=FLUSHED))

    def _read_tally(self) -> Tally | None:
        with suppress(OSError, ValueError, TypeError):
            return Tally(**read_json(self._tally))
        return None


class OutcomeReader:
    """Looks up outcomes in a stream, for a caller who asks in the same natural order."""

    def __init__(self, outcomes: Iterator[Outcome]) -> None:
        self._outcomes = outcomes
        self._next = next(outcomes, None)

    def take(self, source: str) -> Outcome | None:
        while self._next is not None:
            found = self._next
            if found["source"] != source and natural_key(found["source"]) > natural_key(source):
                break
            self._next = next(self._outcomes, None)
            if found["source"] == source:
                return found
        return None
