"""Finding each sample's tensors, in the result already or in a shard, and moving them into bin/."""

import json
import marshal
import os
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.file_states import StateSum
from tensormill.core.litter import is_litter
from tensormill.core.ownership import discard, entries
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.exports.kind import MakeConverter, Target
from tensormill.exports.ledger import (
    Ledger,
    Outcome,
    is_current,
    move_tensors,
    tensor_files,
)
from tensormill.exports.listing import Listing, Sample
from tensormill.exports.lists import BIN
from tensormill.exports.shard import Task, TensorMaker, shard_outcomes
from tensormill.sources.tree import SourceTree

# Each table and list reads it through again, which takes several times as long from JSON.
_GATHERED, _KEPT_TOGETHER = "outcomes.marshal", 100


class Gathering:
    """One target's outcomes, kept in `scratch`. Nothing else is changed before `fill_bin`."""

    def __init__(self, listing: Listing, target: Target, scratch: Path) -> None:
        self._listing, self._target, self._scratch = listing, target, scratch
        self._ledger = Ledger(target.result)
        self._in_result = str(self._ledger.tensors)
        self._kept: set[str] = set()  # paths in bin/
        self._batch_sizes: list[int] = []
        self.rejects: list[tuple[str, str]] = []  # source, reason

    def collect(
        self, tree: SourceTree, shards: Sequence[Path], make_converter: MakeConverter, skip: bool
    ) -> None:
        """`skip` lets unusable samples be left out."""
        found = self._found(tree, shards, make_converter)
        with open(self._scratch / _GATHERED, "wb") as file:
            while batch := list(islice(found, _KEPT_TOGETHER)):
                file.write(packed := marshal.dumps(batch))
                self._batch_sizes.append(len(packed))
                for outcome, folder in batch:
                    if "rejected" in outcome:
                        self.rejects.append((outcome["source"], outcome["rejected"]))
                    elif folder == self._in_result:
                        self._kept.update(path for path, _ in tensor_files(outcome))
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
        for name in sorted(entries(hidden), reverse=True):
            is_in_use = os.listdir(hidden / name) if name.endswith("/") else name in self._kept
            if not (is_in_use or is_litter(name)):
                discard(hidden / name)
        tally, made = StateSum(), 0

        def placed() -> Iterator[Outcome]:
            nonlocal made
            for outcome, folder in self.outcomes():
                if folder != self._in_result:
                    move_tensors(outcome, folder, hidden)
                    made += len(tensor_files(outcome))
                for path, tensor in tensor_files(outcome):
                    tally.add_exact(path, tensor["state"])
                yield outcome

        self._ledger.write(self._target.method, placed())
        hidden.rename(final)
        self._ledger.write_tally(fingerprint, tally)
        if self._kept:
            say(f"{self._target.result}: {counted(len(self._kept), 'tensor')} kept, {made:,} made")

    def _found(
        self, tree: SourceTree, shards: Sequence[Path], make_converter: MakeConverter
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
            [(_, outcome)] = maker(at).outcomes([Task(**sample, earlier={name: known})])
            progress.advance()
            outcome = json.loads(json.dumps(outcome))  # as a shard's would be
            return outcome, str(remade) if _has_files(str(remade), outcome) else at

        ledger, from_shards = (
            self._ledger.reader(self._target.method),
            shard_outcomes(self._target, shards),
        )
        waiting = next(from_shards, None)
        for sample in self._listing.samples():
            outcome, folder = ledger.take(sample["source"]), self._in_result
            state = tree.state(sample["source"])
            if waiting and waiting[0]["source"] == sample["source"]:
                (outcome, shard), waiting = waiting, next(from_shards, None)
                if "rejected" in outcome or is_current(outcome, sample, state, shard):
                    yield outcome, shard
                    continue
                folder = shard if _has_files(shard, outcome) else folder
            if outcome and is_current(outcome, sample, state, folder):
                yield outcome, folder
            else:
                yield checked_again(sample, outcome, folder)


def _has_files(folder: str, outcome: Outcome) -> bool:
    return any(os.path.lexists(f"{folder}/{path}") for path, _ in tensor_files(outcome))
