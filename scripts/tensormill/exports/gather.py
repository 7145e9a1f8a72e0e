"""Finding each sample's tensors, kept or newly made, and putting them in bin/."""

import hashlib
import json
import marshal
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.errors import UserError
from tensormill.core.file_states import StateSum
from tensormill.core.junk_files import is_junk
from tensormill.core.ownership import discard, entries
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.core.user_code import Dependencies
from tensormill.exports.kind import Converter, MakeConverter, Target
from tensormill.exports.ledger import (
    Ledger,
    Outcome,
    TensorRecord,
    is_current,
    move_tensors,
    read_tensor,
    rows_of,
    tensor_files,
)
from tensormill.exports.listing import ListedSample, Listing
from tensormill.exports.lists import BIN
from tensormill.exports.maker import SampleTask, TensorMaker
from tensormill.exports.shard import new_tensors, shard_parts
from tensormill.sources.tree import SourceTree

# Each table and list reads the outcomes again, which takes several times as long from JSON.
_GATHERED = "outcomes.marshal"
_KEPT_TOGETHER = 100
_BLOCK_BYTES = 4096  # the least that a file takes on a disk


class Gathering:
    """One target's outcomes, kept in `scratch`. Nothing else is changed before `fill_bin`."""

    def __init__(
        self,
        tree: SourceTree,
        listing: Listing,
        target: Target,
        make_converter: MakeConverter,
        shards: Sequence[Path],
        scratch: Path,
    ) -> None:
        self._tree = tree
        self._listing = listing
        self._target = target
        self._make_converter = make_converter
        self._scratch = scratch
        self._parts = shard_parts(target, shards)
        self._converter: Converter | None = None
        self._makers: dict[str, TensorMaker] = {}  # by the folder of the earlier tensors
        self._progress = Progress(str(target.result), "tensors checked again")
        self._batch_sizes: list[int] = []
        self.ledger = Ledger(target.result)
        # The three folders in which a tensor may be for now.
        self._in_result = str(self.ledger.tensors)
        self._from_shards = str(new_tensors(shards[0].parent if shards else scratch, target))
        self._made_here = str(scratch / BIN)
        self._paths: dict[str, set[str]] = defaultdict(set)  # in bin/, by those folders

        self.shapes: dict[str, set[tuple[int, ...]]] = defaultdict(set)  # those of each input
        self.rejects: list[tuple[str, str]] = []  # source, reason
        self.has_killed_sample = False
        self.dependencies = Dependencies()
        self.disk_bytes = 0  # known once bin/ is filled

    @property
    def kept(self) -> set[str]:
        """The paths in bin/ that stay as they are."""
        return self._paths[self._in_result]

    def collect(self, skips_unusable: bool, with_sha256: bool) -> None:
        earlier = self.ledger.dependencies(self._target.method)
        found = self._found()
        with open(self._scratch / _GATHERED, "wb") as file:
            while batch := list(islice(found, _KEPT_TOGETHER)):
                if with_sha256:
                    _add_sha256(batch)
                self._batch_sizes.append(file.write(marshal.dumps(batch)))
                for outcome, folder in batch:
                    self._note(outcome, folder)
        self._require_one_version(earlier)

        origin = self._listing.origin
        noun = self._listing.noun
        reasons = [f"{source}: {reason}" for source, reason in self.rejects]
        remedy = "Replace them"
        if self._target.function:
            remedy = f"Correct {self._target.function} or replace them"
        if len(reasons) == self._listing.count:
            raise UserError(f"{origin}: no {noun} can be exported. {remedy}:", reasons)
        if reasons and not skips_unusable:
            raise UserError(
                f"{origin}: {len(reasons):,} of {counted(self._listing.count, noun)} cannot be "
                f"exported. {remedy}, or set `on_error` to skip to leave them out:",
                reasons,
            )

    def outcomes(self) -> Iterator[tuple[Outcome, str]]:
        """For each sample of the listing, with the folder that holds its tensors for now."""
        with open(self._scratch / _GATHERED, "rb") as file:
            for size in self._batch_sizes:
                yield from marshal.loads(file.read(size))

    def fill_bin(self) -> StateSum:
        """bin/ is hidden meanwhile, so that no one finds it half old and half new.

        Files are moved and never copied, and if this is killed the next export keeps them.
        """
        final = self.ledger.bin
        hidden = self.ledger.unfinished
        if final.exists():
            discard(hidden)
            final.rename(hidden)
        hidden.mkdir(FOLDER_MODE, exist_ok=True)
        _keep_only(self.kept, hidden)  # its files were found to be ours before it was hidden
        in_place = {self._in_result}
        with suppress(OSError):  # it works only if nothing is kept, and within one disk
            os.rename(self._from_shards, hidden)
            in_place.add(self._from_shards)
        if self._from_shards in in_place:
            _keep_only(self._paths[self._from_shards], hidden)
        states = StateSum()

        def placed() -> Iterator[Outcome]:
            for outcome, folder in self.outcomes():
                if folder not in in_place:
                    move_tensors(outcome, folder, hidden)
                for path, tensor in tensor_files(outcome):
                    states.add_exact(path, tensor["state"])
                    size = (tensor["state"] or "0").partition(" ")[0]
                    self.disk_bytes += max(int(size), _BLOCK_BYTES)
                yield outcome

        self.ledger.write(self._target.method, self.dependencies, placed())
        hidden.rename(final)
        if self.kept:
            made = sum(map(len, self._paths.values())) - len(self.kept)
            say(f"{self._target.result}: {counted(len(self.kept), 'tensor')} kept, {made:,} made")
        return states

    def _note(self, outcome: Outcome, folder: str) -> None:
        if "rejected" in outcome:
            self.rejects.append((outcome["source"], outcome["rejected"]))
            self.has_killed_sample |= "was_killed" in outcome
        for row in rows_of(outcome):
            for path, _ in tensor_files(row):
                self._paths[folder].add(path)
            for name, tensor in row["tensors"].items():
                self.shapes[name].add(tuple(tensor["shape"]))

    def _require_one_version(self, earlier: Dependencies | None) -> None:
        """Of a user's function, and of all that it reads."""
        if earlier:
            self.dependencies.add(earlier)
        for part in self._parts:
            self.dependencies.add(part.dependencies)
        if self._converter:
            self.dependencies.add(self._converter.dependencies(self._target.name))
        self.dependencies.require_unchanged(self._target.function or self._target.name)

    def _found(self) -> Iterator[tuple[Outcome, str]]:
        """What has changed since the shards ran is checked by its digest, or made again here."""
        earlier = self.ledger.reader(self._target.method)
        from_shards = (outcome for part in self._parts for outcome in part.outcomes())
        waiting = next(from_shards, None)
        for sample in self._listing.samples():
            outcome = earlier.take(sample["source"])
            folder = self._in_result
            state = self._tree.state(sample["source"])
            if waiting and waiting["source"] == sample["source"]:
                outcome = waiting
                waiting = next(from_shards, None)
                if "rejected" in outcome or is_current(outcome, sample, state, self._from_shards):
                    yield outcome, self._from_shards
                    continue
                if _has_any_file(self._from_shards, outcome):
                    folder = self._from_shards
            if outcome and is_current(outcome, sample, state, folder):
                yield outcome, folder
            else:
                yield self._checked_again(sample, outcome, folder)

    def _checked_again(
        self, sample: ListedSample, known: Outcome | None, folder: str
    ) -> tuple[Outcome, str]:
        name = self._target.name
        if self._converter is None:
            self._converter = self._make_converter(self._tree, [self._target])
        if folder not in self._makers:
            self._makers[folder] = TensorMaker(
                self._tree, self._converter, {name: Path(folder)}, {name: Path(self._made_here)}
            )
        task = SampleTask(source=sample["source"], stem=sample["stem"], earlier={name: known})
        [(_, outcome)] = self._makers[folder].outcomes([task], self._progress)
        outcome = json.loads(json.dumps(outcome))  # as a shard's would be
        return outcome, self._made_here if _has_any_file(self._made_here, outcome) else folder


def _add_sha256(found: Sequence[tuple[Outcome, str]]) -> None:
    """The ledger keeps them, so an update reads only its new tensors."""

    def add(folder: str, path: str, tensor: TensorRecord) -> None:
        tensor["sha256"] = hashlib.sha256(read_tensor(folder, path, tensor)).hexdigest()

    with ThreadPoolExecutor(usable_cores()) as pool:
        jobs = [
            pool.submit(add, folder, path, tensor)
            for outcome, folder in found
            for path, tensor in tensor_files(outcome)
            if "sha256" not in tensor
        ]
    for job in jobs:
        job.result()


def _keep_only(paths: set[str], folder: Path) -> None:
    """Each subfolder is looked at after its files, and goes if that has emptied it."""
    others = [name for name in entries(folder) if name not in paths]
    for name in sorted(others, reverse=True):
        is_full_folder = name.endswith("/") and os.listdir(folder / name)
        if not is_junk(name) and not is_full_folder:
            discard(folder / name)


def _has_any_file(folder: str, outcome: Outcome) -> bool:
    return any(os.path.lexists(f"{folder}/{path}") for path, _ in tensor_files(outcome))
