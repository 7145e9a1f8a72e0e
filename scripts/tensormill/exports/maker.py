"""Each sample's tensors: the earlier ones if they prove unchanged, and else newly converted."""

import hashlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.bulk_writer import BulkWriter
from tensormill.core.errors import UnusableSampleError
from tensormill.core.file_states import exact_state
from tensormill.core.progress import Progress
from tensormill.exports.kind import Converted, Converter
from tensormill.exports.ledger import (
    Outcome,
    Tensor,
    tensor_files,
    tensor_path,
    window_stem,
)
from tensormill.sources.tree import SourceTree

_READ_AHEAD = _MOST_IN_A_BATCH = 64
_BYTES_READ_AT_ONCE = 1 << 22
_BYTES_MADE_AT_ONCE = 1 << 18  # a large tensor is hashed and written while it is still in the cache
FOLDER_NAME = re.compile(r"\w[\w.:-]*")


class Task(TypedDict):
    source: str
    stem: str
    earlier: dict[str, Outcome | None]  # for each target that needs it, what its ledger says


@dataclass
class _Sample:
    """A task on its way through a TensorMaker."""

    known: Outcome  # what its outcomes share
    outcomes: dict[str, Outcome | None]  # by target
    content: Any = None  # its bytes, and then what the converter decodes of them
    made: dict[str, Converted | list[Converted]] = field(default_factory=dict)
    size: int = 0  # of its bytes, and then of its tensors

    @property
    def missing(self) -> list[str]:
        return [target for target, outcome in self.outcomes.items() if not outcome]

    def reject(self, error: UnusableSampleError, targets: Iterable[str]) -> "_Sample":
        source, stem = self.known["source"], self.known["stem"]
        for target in targets:
            self.outcomes[target] = Outcome(source=source, stem=stem, rejected=str(error))
        return self


def _in_batches(samples: Iterable[_Sample], most_bytes: int) -> Iterator[_Sample]:
    """Takes several samples before it yields any.

    A step is about twice as quick for samples in a row, as its code stays in the processor's cache.
    """
    waiting: deque[_Sample] = deque()
    size = 0
    for sample in samples:
        waiting.append(sample)
        if (size := size + sample.size) >= most_bytes or len(waiting) == _MOST_IN_A_BATCH:
            size = 0
            while waiting:
                yield waiting.popleft()
    yield from waiting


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

    def outcomes(self, tasks: Iterable[Task], progress: Progress) -> list[tuple[str, Outcome]]:
        """One for each target that each task names."""
        samples = _in_batches(map(self._read, self._prefetched(tasks)), _BYTES_READ_AT_ONCE)
        samples = map(self._decoded, samples)
        if self._converter.decodes_lazily:
            samples = _in_batches(samples, _BYTES_READ_AT_ONCE)
        samples = _in_batches(progress.counting(map(self._converted, samples)), _BYTES_MADE_AT_ONCE)
        with self._writer:
            found = [pair for sample in samples for pair in self._finished(sample)]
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

    def _read(self, task: Task) -> _Sample:
        source = task["source"]
        state = self._tree.state(source)  # first, so that an edit during the read shows later
        sample = _Sample(Outcome(source=source, stem=task["stem"]), dict.fromkeys(task["earlier"]))
        try:
            sample.content = data = self._tree.read_sample(source, self._converter.read)
        except UnusableSampleError as error:
            return sample.reject(error, sample.missing)
        sample.size = len(data)
        sample.known |= {"source_sha256": hashlib.sha256(data).hexdigest(), "source_state": state}
        for target, earlier in task["earlier"].items():
            if earlier:
                sample.outcomes[target] = self._reused(target, earlier, sample.known)
        return sample

    def _decoded(self, sample: _Sample) -> _Sample:
        if missing := sample.missing:
            try:
                source = sample.known["source"]
                sample.content = self._converter.decode(source, sample.content, missing)
            except UnusableSampleError as error:
                sample.reject(error, missing)
        return sample

    def _converted(self, sample: _Sample) -> _Sample:
        sample.size = 0
        for target in sample.missing:
            try:
                sample.made[target] = made = self._converter.convert(sample.content, target)
            except UnusableSampleError as error:
                sample.reject(error, [target])
            else:
                for one in [made] if isinstance(made, Converted) else made:
                    sample.size += sum(array.nbytes for array in one.tensors.values())
        sample.content = None
        return sample

    def _finished(self, sample: _Sample) -> list[tuple[str, Outcome]]:
        return [
            (target, outcome or self._written(target, sample.known, sample.made.pop(target)))
            for target, outcome in sample.outcomes.items()
        ]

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
