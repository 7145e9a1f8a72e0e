"""Finding each sample's tensors, kept or newly made, and putting them in bin/."""

import json
import marshal
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.file_states import StateSum
from tensormill.core.junk_files import is_junk
from tensormill.core.ownership import discard, entries
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.exports.kind import MakeConverter, Target
from tensormill.exports.ledger import (
    Ledger,
    Outcome,
    is_current,
    move_tensors,
    rows_of,
    tensor_files,
)
from tensormill.exports.listing import Listing, Sample
from tensormill.exports.lists import BIN
from tensormill.exports.maker import Task, TensorMaker
from tensormill.exports.shard import new_tensors, shard_outcomes
from tensormill.sources.tree import SourceTree

# Each table and list reads it through again, which takes several times as long from JSON.
_GATHERED, _KEPT_TOGETHER = "outcomes.marshal", 100


class Gathering:
    """One target's outcomes, kept in `scratch`. Nothing else is changed before `fill_bin`."""

    def __init__(
        self, listing: Listing, target: Target, shards: Sequence[Path], scratch: Path
    ) -> None:
        self._listing, self._target, self._shards, self._scratch = listing, target, shards, scratch
        self._ledger = Ledger(target.result)
        self._in_result = str(self._ledger.tensors)
        self._from_shards = str(new_tensors(shards[0].parent if shards else scratch, target))
        self._paths: dict[str, set[str]] = defaultdict(set)  # in bin/, by where they are for now
        self._batch_sizes: list[int] = []
        self.shapes: dict[str, set[tuple[int, ...]]] = defaultdict(set)  # those of each input
        self.rejects: list[tuple[str, str]] = []  # source, reason

    def collect(self, tree: SourceTree, make_converter: MakeConverter, skip: bool) -> None:
        """`skip` lets unusable samples be left out."""
        found = self._found(tree, make_converter)
        with open(self._scratch / _GATHERED, "wb") as file:
            while batch := list(islice(found, _KEPT_TOGETHER)):
                file.write(packed := marshal.dumps(batch))
                self._batch_sizes.append(len(packed))
                for outcome, folder in batch:
                    self._note(outcome, folder)
        origin, noun, count = self._listing.origin, self._listing.noun, self._listing.count
        reasons = [f"{source}: {reason}" for source, reason in self.rejects]
        if len(reasons) == count:
            raise UserError(f"{origin}: no {noun} can be exported. Replace them:", reasons)
        if reasons and not skip:
            raise UserError(
                f"{origin}: {len(reasons):,} of {counted(count, noun)} cannot be exported. "
                "Replace them, or set `on_error` to skip to leave them out:",
                reasons,
            )

    def outcomes(self) -> Iterator[tuple[Outcome, str]]:
        """For each sample of the listing, with the folder that holds its tensors for now."""
        with open(self._scratch / _GATHERED, "rb") as file:
            for size in self._batch_sizes:
                yield from marshal.loads(file.read(size))

    def fill_bin(self, fingerprint: str | None) -> None:
        """bin/ is hidden meanwhile, so that no one finds it half old and half new.

        Files are moved and never copied, and if this is killed the next export keeps them.
        """
        final, hidden = self._ledger.bin, self._ledger.unfinished
        if final.exists():
            discard(hidden)
            final.rename(hidden)
        hidden.mkdir(FOLDER_MODE, exist_ok=True)
        # Its files were found to be ours before it was hidden, but for the system's litter.
        _keep_only(self._paths[self._in_result], hidden)
        in_place, tally = {self._in_result}, StateSum()
        with suppress(OSError):  # it works only if nothing is kept, and within one disk
            os.rename(self._from_shards, hidden)
            in_place.add(self._from_shards)
        if self._from_shards in in_place:
            _keep_only(self._paths[self._from_shards], hidden)

        def placed() -> Iterator[Outcome]:
            for outcome, folder in self.outcomes():
                if folder not in in_place:
                    move_tensors(outcome, folder, hidden)
                for path, tensor in tensor_files(outcome):
                    tally.add_exact(path, tensor["state"])
                yield outcome

        self._ledger.write(self._target.method, placed())
        hidden.rename(final)
        self._ledger.write_tally(fingerprint, tally)
        if kept := len(self._paths[self._in_result]):
            made = sum(map(len, self._paths.values())) - kept
            say(f"{self._target.result}: {counted(kept, 'tensor')} kept, {made:,} made")

    def _note(self, outcome: Outcome, folder: str) -> None:
        if "rejected" in outcome:
            self.rejects.append((outcome["source"], outcome["rejected"]))
        for row in rows_of(outcome):
            self._paths[folder].update(path for path, _ in tensor_files(row))
            for name, tensor in row["tensors"].items():
                self.shapes[name].add(tuple(tensor["shape"]))

    def _found(
        self, tree: SourceTree, make_converter: MakeConverter
    ) -> Iterator[tuple[Outcome, str]]:
        """What has changed since the shards ran is checked by its digest, or made again here."""
        name, remade = self._target.name, self._scratch / BIN
        progress = Progress(str(self._target.result), "tensors checked again")

        @lru_cache(2)
        def maker(at: str) -> TensorMaker:
            return TensorMaker(
                tree, make_converter([self._target]), {name: Path(at)}, {name: remade}
            )

        def checked_again(sample: Sample, known: Outcome | None, at: str) -> tuple[Outcome, str]:
            [(_, outcome)] = maker(at).outcomes([Task(**sample, earlier={name: known})], progress)
            outcome = json.loads(json.dumps(outcome))  # as a shard's would be
            return outcome, str(remade) if _has_files(str(remade), outcome) else at

        ledger, new = self._ledger.reader(self._target.method), self._from_shards
        from_shards = shard_outcomes(self._target, self._shards)
        waiting = next(from_shards, None)
        for sample in self._listing.samples():
            outcome, folder = ledger.take(sample["source"]), self._in_result
            state = tree.state(sample["source"])
            if waiting and waiting["source"] == sample["source"]:
                outcome, waiting = waiting, next(from_shards, None)
                if "rejected" in outcome or is_current(outcome, sample, state, new):
                    yield outcome, new
                    continue
                folder = new if _has_files(new, outcome) else folder
            if outcome and is_current(outcome, sample, state, folder):
                yield outcome, folder
            else:
                yield checked_again(sample, outcome, folder)


def _keep_only(paths: set[str], folder: Path) -> None:
    """Each subfolder is looked at after its files, and goes if that has emptied it."""
    for name in sorted((one for one in entries(folder) if one not in paths), reverse=True):
        if not (is_junk(name) or (name.endswith("/") and os.listdir(folder / name))):
            discard(folder / name)


def _has_files(folder: str, outcome: Outcome) -> bool:
    return any(os.path.lexists(f"{folder}/{path}") for path, _ in tensor_files(outcome))
