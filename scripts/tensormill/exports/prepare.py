"""Before any tensor is made: which samples need one, and whether the result can take it."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.ownership import OwnedFolder
from tensormill.core.progress import Progress
from tensormill.core.records import read_records, write_json, write_records
from tensormill.exports.kind import Target
from tensormill.exports.ledger import Ledger, Outcome, is_current, is_in, move_tensors, tensor_files
from tensormill.exports.listing import Listing
from tensormill.exports.lists import BIN
from tensormill.exports.maker import Task
from tensormill.exports.shard import SUMMARY, TASKS, TENSORS, new_tensors, shard_outcomes
from tensormill.sources.tree import SourceTree


def prepare_export(
    tree: SourceTree, listing: Listing, targets: Sequence[Target], out: Path, work: Path
) -> None:
    """Write a task for each sample of which some target lacks tensors that are surely current.

    `work` is to hold the shards. What earlier ones left there is salvaged or removed.
    """
    old_shards = sorted(work.glob("shard-*-of-*"), key=lambda shard: natural_key(shard.name))
    for target in targets:
        OwnedFolder(target.result, listing.kind).require_free([f"{BIN}/"])
        _salvage(target, old_shards, new_tensors(work, target))
    for folder in (*old_shards, work / TENSORS):
        OwnedFolder(folder).clear()

    count = write_records(out / TASKS, _tasks(tree, listing, targets), durable=False)
    try:
        _require_room(listing, targets, Counter({one.name: count for one in targets}), out)
    except UserError:  # but a sample that was only copied or unpacked again needs no new tensor
        progress = Progress(f"compare {listing.origin}", f"{listing.noun}s", count)
        needed = _needing_room(tree, targets, progress.counting(read_records(out / TASKS)))
        _require_room(listing, targets, Counter(needed), out)
    records = [asdict(target) | {"result": str(target.result)} for target in targets]
    summary = {"tasks": count, "samples": listing.count, "noun": listing.noun, "targets": records}
    write_json(out / SUMMARY, summary | {"work": str(work)}, durable=False)


def _salvage(target: Target, old_shards: Sequence[Path], folder: Path) -> None:
    """Keep the work of a first export that failed, say on a bad sample that is since replaced."""
    ledger = Ledger(target.result)

    def moved() -> Iterator[Outcome]:
        for outcome in shard_outcomes(target, old_shards):
            if is_in(folder, outcome):
                move_tensors(outcome, folder, ledger.unfinished)
                yield outcome

    if not ledger.tensors.exists() and next(shard_outcomes(target, old_shards), None):
        ledger.unfinished.mkdir(FOLDER_MODE, parents=True)
        ledger.write(target.method, moved())


def _tasks(tree: SourceTree, listing: Listing, targets: Sequence[Target]) -> Iterator[Task]:
    ledgers = [Ledger(target.result) for target in targets]
    readers = [ledger.reader(one.method) for ledger, one in zip(ledgers, targets, strict=True)]
    for sample in listing.samples():
        task = Task(source=sample["source"], stem=sample["stem"], earlier={})
        state = None
        for target, ledger, reader in zip(targets, ledgers, readers, strict=True):
            if earlier := reader.take(sample["source"]):
                state = state or tree.state(sample["source"])
            if not (earlier and is_current(earlier, sample, state, ledger.tensors)):
                task["earlier"][target.name] = earlier
        if task["earlier"]:
            yield task


def _needing_room(
    tree: SourceTree, targets: Sequence[Target], tasks: Iterable[Task]
) -> Iterator[str]:
    """A target's name for each new tensor. The old one stays until the end, so both need room."""
    folders = {target.name: Ledger(target.result).tensors for target in targets}
    for task in tasks:
        digest = None
        if any(task["earlier"].values()):
            with suppress(OSError), tree.open(task["source"]) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        for name, earlier in task["earlier"].items():
            is_kept = (
                earlier is not None
                and (earlier["stem"], earlier.get("source_sha256", "")) == (task["stem"], digest)
                and all(os.path.isfile(folders[name] / path) for path, _ in tensor_files(earlier))
            )
            if not is_kept:
                yield name


def _require_room(
    listing: Listing, targets: Sequence[Target], counts: Counter[str], out: Path
) -> None:
    sized = [one for one in targets if one.sample_bytes and counts[one.name]]
    exports = (
        f"{one.name}: exporting {counts[one.name]:,} {listing.noun}s as {one.tensor_summary}"
        for one in sized
    )
    require_room(
        out, sum(counts[one.name] * one.sample_bytes for one in sized), " and ".join(exports)
    )
