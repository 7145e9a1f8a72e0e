"""Each sample's tensors: the earlier ones if they prove unchanged, and else newly converted."""

import hashlib
import os
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypedDict

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.bulk_writer import BulkWriter
from tensormill.core.digests import tensor_digest
from tensormill.core.errors import UnusableSampleError
from tensormill.core.file_states import exact_state
from tensormill.core.progress import Progress
from tensormill.exports.kind import INPUT_NAME, Converted, Converter, KilledSampleError
from tensormill.exports.ledger import (
    Outcome,
    TensorRecord,
    tensor_files,
    tensor_path,
    window_stem,
)
from tensormill.sources.tree import SourceTree

_READ_AHEAD = 64
_MAX_BATCH = 64
_BYTES_READ_AT_ONCE = 1 << 22
_BYTES_MADE_AT_ONCE = 1 << 18  # a large tensor is hashed and written while it is still in the cache


class SampleTask(TypedDict):
    source: str
    stem: str
    earlier: dict[str, Outcome | None]  # for each target that needs it, what its ledger says


@dataclass
class _InProgress:
    """A task on its way through a TensorMaker."""

    known: Outcome  # what its outcomes share
    outcomes: dict[str, Outcome | None]  # by target
    content: Any = None  # its bytes, and then what the converter decodes of them
    made: dict[str, Converted | list[Converted]] = field(default_factory=dict)
    size: int = 0  # of its bytes, and then of its tensors

    @property
    def missing(self) -> list[str]:
        return [target for target, outcome in self.outcomes.items() if not outcome]

    def reject(self, error: UnusableSampleError, targets: Iterable[str]) -> None:
        outcome = Outcome(source=self.known["source"], stem=self.known["stem"], rejected=str(error))
        if isinstance(error, KilledSampleError):
            outcome["was_killed"] = True
        for target in targets:
            self.outcomes[target] = outcome


def _in_batches(samples: Iterable[_InProgress], max_bytes: int) -> Iterator[_InProgress]:
    """Takes several samples before it yields any.

    A step is about twice as quick for samples in a row, as its code stays in the processor's cache.
    """
    waiting: deque[_InProgress] = deque()
    size = 0
    for sample in samples:
        waiting.append(sample)
        size += sample.size
        if size >= max_bytes or len(waiting) == _MAX_BATCH:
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
        self._tree = tree
        self._converter = converter
        self._earlier = earlier
        self._new = {target: str(folder) for target, folder in new.items()}
        self._writer = BulkWriter()
        self._folders: set[str] = set()

    def outcomes(
        self, tasks: Iterable[SampleTask], progress: Progress
    ) -> list[tuple[str, Outcome]]:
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
                if not tensor["state"]:
                    tensor["state"] = exact_state(f"{self._new[target]}/{name}")
        return found

    def _prefetched(self, tasks: Iterable[SampleTask]) -> Iterator[SampleTask]:
        """A read that starts only when it is needed would queue behind the tensors' writes."""
        waiting: deque[SampleTask] = deque()
        for task in tasks:
            self._tree.prefetch(task["source"])
            waiting.append(task)
            if len(waiting) > _READ_AHEAD:
                yield waiting.popleft()
        yield from waiting

    def _read(self, task: SampleTask) -> _InProgress:
        source = task["source"]
        state = self._tree.state(source)  # first, so that an edit during the read shows later
        sample = _InProgress(
            Outcome(source=source, stem=task["stem"]), dict.fromkeys(task["earlier"])
        )
        try:
            data = self._tree.read_sample(source, self._converter.read)
        except UnusableSampleError as error:
            sample.reject(error, sample.missing)
            return sample
        sample.content = data
        sample.size = len(data)
        sample.known |= {"source_sha256": hashlib.sha256(data).hexdigest(), "source_state": state}
        for target, earlier in task["earlier"].items():
            if earlier:
                sample.outcomes[target] = self._reused(target, earlier, sample.known)
        return sample

    def _decoded(self, sample: _InProgress) -> _InProgress:
        missing = sample.missing
        if missing:
            try:
                source = sample.known["source"]
                sample.content = self._converter.decode(source, sample.content, missing)
            except UnusableSampleError as error:
                sample.reject(error, missing)
        return sample

    def _converted(self, sample: _InProgress) -> _InProgress:
        sample.size = 0
        for target in sample.missing:
            try:
                made = self._converter.convert(sample.content, target)
            except UnusableSampleError as error:
                sample.reject(error, [target])
                continue
            sample.made[target] = made
            windows = [made] if isinstance(made, Converted) else made
            for window in windows:
                sample.size += sum(array.nbytes for array in window.tensors.values())
        sample.content = None
        return sample

    def _finished(self, sample: _InProgress) -> list[tuple[str, Outcome]]:
        return [
            (target, outcome or self._written(target, sample.known, sample.made.pop(target)))
            for target, outcome in sample.outcomes.items()
        ]

    def _reused(self, target: str, earlier: Outcome, known: Outcome) -> Outcome | None:
        """The tensors stay where they are, unless the sample has a new stem."""
        if earlier.get("source_sha256") != known["source_sha256"]:
            return None
        is_renamed = earlier["stem"] != known["stem"]
        contents = []
        for name, tensor in tensor_files(earlier):
            path = self._earlier[target] / name
            state = exact_state(str(path))
            if is_renamed or not state or state != tensor["state"]:
                if path.is_symlink() or not path.is_file():
                    return None
                data = path.read_bytes()
                if tensor_digest(data) != tensor["xxh128"]:
                    return None
                contents.append(data)
                tensor["state"] = state
        outcome = earlier | known
        if is_renamed:
            for (name, tensor), data in zip(tensor_files(outcome), contents, strict=True):
                self._write(target, name, memoryview(data))
                tensor["state"] = None
        return outcome

    def _written(self, target: str, known: Outcome, made: Converted | list[Converted]) -> Outcome:
        if isinstance(made, Converted):
            tensors = self._saved(target, known["stem"], made)
            details = dict(made.details)
            return {**known, "tensors": tensors, "details": details, "notes": list(made.notes)}
        windows = []
        for number, window in enumerate(made):
            tensors = self._saved(target, window_stem(known["stem"], number), window)
            windows.append({"tensors": tensors, "details": dict(window.details)})
        notes = dict.fromkeys(note for window in made for note in window.notes)
        return {**known, "windows": windows, "notes": list(notes)}

    def _saved(self, target: str, stem: str, converted: Converted) -> dict[str, TensorRecord]:
        tensors = {}
        count = len(converted.tensors)
        if not count or not all(map(INPUT_NAME.fullmatch, converted.tensors)):
            raise ValueError(f"a sample needs tensors with plain names, not {[*converted.tensors]}")
        for name, array in converted.tensors.items():
            stored, dtype = _stored_type(array.dtype)
            array = array.astype(stored, order="C", copy=False)
            self._write(target, tensor_path(stem, name, count), array.data)
            digest = tensor_digest(array.data)
            tensors[name] = TensorRecord(
                xxh128=digest, dtype=dtype, shape=list(array.shape), state=None
            )
        return tensors

    def _write(self, target: str, name: str, data: memoryview) -> None:
        path = f"{self._new[target]}/{name}"
        folder = path.rpartition("/")[0]
        if folder not in self._folders:
            # Each by itself, as `makedirs` gives only the last folder its mode.
            os.makedirs(self._new[target], FOLDER_MODE, exist_ok=True)
            os.makedirs(folder, FOLDER_MODE, exist_ok=True)
            self._folders.add(folder)
        self._writer.write(path, data)


@cache
def _stored_type(dtype: Any) -> tuple[Any, str]:
    """With its name, which NumPy takes longer to work out than a small tensor takes to hash."""
    return dtype.newbyteorder("<"), dtype.name
