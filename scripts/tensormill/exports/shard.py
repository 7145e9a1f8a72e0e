"""One shard's tensors: the earlier ones if they prove unchanged, and else newly converted."""

import hashlib
import json
import math
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict

from tensormill.core.atomic import FOLDER_MODE, atomic_text
from tensormill.core.bulk_writer import BulkWriter
from tensormill.core.errors import UnusableSampleError
from tensormill.core.file_states import exact_state
from tensormill.core.litter import PRIVATE
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records
from tensormill.exports.kind import Converted, Converter, MakeConverter, Target
from tensormill.exports.ledger import (
    OUTCOMES,
    Ledger,
    Outcome,
    Tensor,
    surviving_outcomes,
    tensor_files,
    tensor_path,
    window_stem,
)
from tensormill.sources.tree import SourceTree

SUMMARY, TASKS, TENSORS = "tasks.json", "tasks.jsonl", "tensors"
_WORTH_STARTING_FOR = 200  # loading the libraries takes about as long as this many photos
_TASKS_AT_ONCE, _READ_AHEAD = 500, 64
FOLDER_NAME = re.compile(r"\w[\w.:-]*")


class Task(TypedDict):
    source: str
    stem: str
    earlier: dict[str, Outcome | None]  # for each target that needs it, what its ledger says


def export_shard(
    tree: SourceTree,
    prepared: Path,
    out: Path,
    make_converter: MakeConverter,
    *,
    name: str,
    shard: int,
    shards: int,
) -> None:
    """Do the `shard`th of `shards` runs of tasks, counting from 1. `out` gets their outcomes.

    An unusable sample is recorded and not raised, so that one run can list all of them.
    """
    summary = read_json(prepared / SUMMARY)
    start, stop = share(summary["tasks"], summary["samples"], shard, shards)
    if start == stop:
        return
    targets = [Target(**one | {"result": Path(one["result"])}) for one in summary["targets"]]
    earlier = {one.name: Ledger(one.result).tensors for one in targets}
    new = {one.name: new_tensors(Path(summary["work"]), one) for one in targets}
    maker = TensorMaker(tree, make_converter(targets), earlier, new)
    progress = Progress(f"{name} shard {shard}/{shards}", f"{summary['noun']}s", stop - start)
    with ExitStack() as stack:
        records = {
            one.name: stack.enter_context(atomic_text(out / part_name(one) / OUTCOMES, False))
            for one in targets
        }
        tasks = progress.counting(read_records(prepared / TASKS, start, stop))
        while outcomes := maker.outcomes(islice(tasks, _TASKS_AT_ONCE)):
            for target, outcome in outcomes:
                records[target].write(json.dumps(outcome) + "\n")


def share(tasks: int, samples: int, shard: int, shards: int) -> tuple[int, int]:
    """The start and stop of the `shard`th run of tasks, from 1. A small update leaves some idle."""
    least = min(_WORTH_STARTING_FOR, samples / shards)
    busy = min(shards, max(math.ceil(tasks / least), 1))
    start, stop = (tasks * min(place, busy) // busy for place in (shard - 1, shard))
    return start, stop


def part_name(target: Target) -> str:
    """Of its folder in a shard."""
    return f"{target.name[:100]}-{target.method}"


def new_tensors(work: Path, target: Target) -> Path:
    """All the shards in `work` write to this one folder, so that it can become bin/ as it is.

    It is unfinished work, which needs no record of its files: see core/ownership.py.
    """
    return work / TENSORS / PRIVATE / "shards.partial" / part_name(target)


def shard_outcomes(target: Target, shards: Sequence[Path]) -> Iterator[Outcome]:
    for shard in shards:
        yield from surviving_outcomes(shard / part_name(target) / OUTCOMES)


class TensorMaker:
    """`earlier` and `new` give each target's folders of tensors."""

    def __init__(
        self,
        tree: SourceTree,
        converter: Converter,
        earlier: Mapping[str, Path],
        new: Mapping[str, Path],
    ) -> None:
        self._tree, self._converter, self._earlier = tree, converter, earlier
        self._new = {target: str(folder) for target, folder in new.items()}
        self._writer = BulkWriter()
        self._folders: set[str] = set()

    def outcomes(self, tasks: Iterable[Task]) -> list[tuple[str, Outcome]]:
        """One for each target that each task names."""
        ready = self._prefetched(tasks)
        with self._writer:
            found = [pair for task in ready for pair in self._outcomes_of(task).items()]
        for target, outcome in found:  # only now are the new files there
            for name, tensor in tensor_files(outcome):
                tensor["state"] = tensor["state"] or exact_state(f"{self._new[target]}/{name}")
        return found

    def _prefetched(self, tasks: Iterable[Task]) -> Iterator[Task]:
        """A read that starts only when it is needed would queue behind the tensors' writes."""
        waiting: deque[Task] = deque()
        for task in tasks:
            self._tree.prefetch(task["source"])
            waiting.append(task)
            if len(waiting) > _READ_AHEAD:
                yield waiting.popleft()
        yield from waiting

    def _outcomes_of(self, task: Task) -> dict[str, Outcome]:
        source, stem = task["source"], task["stem"]

        def rejected(error: Exception) -> Outcome:
            return Outcome(source=source, stem=stem, rejected=str(error))

        state = self._tree.state(source)  # first, so that an edit during the read shows later
        outcomes: dict[str, Outcome] = {}
        try:
            data = self._tree.read_sample(source, self._converter.read)
            digest = hashlib.sha256(data).hexdigest()
            known = Outcome(source=source, stem=stem, source_sha256=digest, source_state=state)
            for target, earlier in task["earlier"].items():
                if earlier and (reused := self._reused(target, earlier, known)):
                    outcomes[target] = reused
            missing = [target for target in task["earlier"] if target not in outcomes]
            sample = self._converter.decode(source, data, missing) if missing else None
        except UnusableSampleError as error:
            return {target: outcomes.get(target) or rejected(error) for target in task["earlier"]}
        for target in missing:
            try:
                converted = self._converter.convert(sample, target)
            except UnusableSampleError as error:
                outcomes[target] = rejected(error)
            else:
                outcomes[target] = self._written(target, known, converted)
        return outcomes

    def _reused(self, target: str, earlier: Outcome, known: Outcome) -> Outcome | None:
        """The tensors stay where they are, unless the sample has a new stem."""
        if earlier.get("source_sha256") != known["source_sha256"]:
            return None
        is_renamed, contents = earlier["stem"] != known["stem"], []
        for name, tensor in tensor_files(earlier):
            path = self._earlier[target] / name
            state = exact_state(str(path))
            if is_renamed or state != tensor["state"]:
                contents.append(
                    path.read_bytes() if path.is_file() and not path.is_symlink() else b""
                )
                if not state or hashlib.sha256(contents[-1]).hexdigest() != tensor["sha256"]:
                    return None
                tensor["state"] = state
        outcome = earlier | known
        if is_renamed:
            for (name, tensor), data in zip(tensor_files(outcome), contents, strict=True):
                self._write(target, name, memoryview(data))
                tensor["state"] = None
        return outcome

    def _written(self, target: str, known: Outcome, made: Converted | list[Converted]) -> Outcome:
        if isinstance(made, Converted):
            tensors, details = self._saved(target, known["stem"], made), dict(made.details)
            return {**known, "tensors": tensors, "details": details, "notes": list(made.notes)}
        stems = (window_stem(known["stem"], number) for number in range(len(made)))
        windows = [
            {"tensors": self._saved(target, stem, one), "details": dict(one.details)}
            for stem, one in zip(stems, made, strict=True)
        ]
        notes = dict.fromkeys(note for one in made for note in one.notes)
        return {**known, "windows": windows, "notes": list(notes)}

    def _saved(self, target: str, stem: str, converted: Converted) -> dict[str, Tensor]:
        tensors, count = {}, len(converted.tensors)
        if not count or not all(map(FOLDER_NAME.fullmatch, converted.tensors)):
            raise ValueError(f"a sample needs tensors with plain names, not {[*converted.tensors]}")
        for name, array in converted.tensors.items():
            stored, dtype = _stored_type(array.dtype)
            array = array.astype(stored, order="C", copy=False)
            self._write(target, tensor_path(stem, name, count), array.data)
            digest = hashlib.sha256(array.data).hexdigest()
            tensors[name] = Tensor(sha256=digest, dtype=dtype, shape=list(array.shape), state=None)
        return tensors

    def _write(self, target: str, name: str, data: memoryview) -> None:
        path = f"{self._new[target]}/{name}"
        if (folder := path.rpartition("/")[0]) not in self._folders:
            for one in (self._new[target], folder):  # `makedirs` gives only the last its mode
                os.makedirs(one, FOLDER_MODE, exist_ok=True)
            self._folders.add(folder)
        self._writer.write(path, data)


@cache
def _stored_type(dtype: Any) -> tuple[Any, str]:
    """With its name, which NumPy takes longer to work out than a small tensor takes to hash."""
    return dtype.newbyteorder("<"), dtype.name
