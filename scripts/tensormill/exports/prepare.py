"""The jobs before any tensor is made: listing the samples, and finding those that need one."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.natural import natural_key
from tensormill.core.ownership import OwnedFolder, work_folder
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records, write_records
from tensormill.core.user_code import Dependencies, DependencyRecord
from tensormill.exports.kind import MakeTarget, SampleKind, Target
from tensormill.exports.labels import Labels
from tensormill.exports.ledger import Ledger, Outcome, is_current, move_tensors, tensor_files
from tensormill.exports.listing import Listing, list_samples
from tensormill.exports.lists import BIN
from tensormill.exports.maker import SampleTask
from tensormill.exports.own_samples import OwnSamples
from tensormill.exports.requests import ListingRequest, OpenSource, TasksRequest, open_files
from tensormill.exports.selection import narrow
from tensormill.exports.shard import TASKS, TENSORS, TasksSummary, new_tensors, shard_parts
from tensormill.recipes.requests import RESOLVED_RECIPE
from tensormill.sources.tree import SourceTree

# Takes the kind's own tree, the listing, and the request's `label_files` and `labelling`.
Label = Callable[[Any, Listing, Mapping[str, Path], Mapping[str, Any]], Labels]


def listing_job(
    request: ListingRequest, kind: SampleKind, label: Label, open_source: OpenSource = open_files
) -> None:
    with work_folder(request.out, request.fingerprint) as out:
        tree = request.open(open_source)
        if request.reading.samples:
            listing = _list_with_function(request, request.reading.samples, tree, kind, out)
            tree = OwnSamples(tree, out)
        else:
            listing = list_samples(tree, kind.matching(request.reading.pattern), out)
        labels = label(tree, listing, request.label_files, request.labelling)
        _, labels = narrow(listing, labels, request.labelling.get("limit"))
        labels.write(out)


def _list_with_function(
    request: ListingRequest, address: str, tree: SourceTree, kind: SampleKind, out: Path
) -> Listing:
    from tensormill.exports.own_listing import list_own_samples  # it needs NumPy

    resolved = read_json(request.resolved / RESOLVED_RECIPE) if request.resolved else {}
    python = resolved.get("path") or ""
    listing, dependencies = list_own_samples(tree, kind.name, address, python, out)
    record = request.dependency_record
    if record and request.code_revision:
        OwnedFolder(record.parents[1]).make_private()
        DependencyRecord(dependencies, request.code_revision).write(record)
    return listing


def tasks_job(
    request: TasksRequest,
    kind: SampleKind,
    make_target: MakeTarget,
    open_source: OpenSource = open_files,
) -> None:
    """Write a task for each sample of which some target lacks tensors that are surely current.

    What earlier shards have left is salvaged or removed.
    """
    with work_folder(request.out, request.fingerprint) as out:
        tree = request.open(open_source, request.listing)
        targets = [make_target(recipe) for recipe in request.recipes]
        if request.listing:
            listing = Listing.read(request.listing)
        else:
            listing = list_samples(tree, kind.matching(request.reading.pattern), out)

        work = request.out.parent
        old_shards = sorted(work.glob("shard-*-of-*"), key=lambda shard: natural_key(shard.name))
        for target in targets:
            OwnedFolder(target.result, listing.kind).require_free([f"{BIN}/"])
            _salvage(target, old_shards, new_tensors(work, target))
        for folder in [*old_shards, work / TENSORS]:
            OwnedFolder(folder).clear()

        count = write_records(out / TASKS, _tasks(tree, listing, targets), durable=False)
        try:
            _require_room(listing, targets, {target.name: count for target in targets}, out)
        except UserError:  # but a sample that was only copied or unpacked again needs no new tensor
            progress = Progress(f"compare {listing.origin}", f"{listing.noun}s", count)
            needed = _needing_room(tree, targets, progress.counting(read_records(out / TASKS)))
            _require_room(listing, targets, Counter(needed), out)
        TasksSummary(
            tasks=count, samples=listing.count, noun=listing.noun, targets=targets, work=work
        ).write(out)


def _salvage(target: Target, old_shards: Sequence[Path], folder: Path) -> None:
    """Keep the work of a first export that failed, say on a bad sample that is since replaced.

    No tally vouches for these tensors, so their digests will be checked.
    """
    ledger = Ledger(target.result)
    parts = [part for part in shard_parts(target, old_shards) if not part.dependencies.changes()]
    if ledger.tensors.exists() or not parts:
        return
    dependencies = Dependencies()
    for part in parts:
        dependencies.add(part.dependencies)

    def moved() -> Iterator[Outcome]:
        for part in parts:
            for outcome in part.outcomes():
                if _has_all_files(folder, outcome):
                    move_tensors(outcome, folder, ledger.unfinished)
                    yield outcome

    ledger.unfinished.mkdir(FOLDER_MODE, parents=True)
    ledger.write(target.method, dependencies, moved())


def _tasks(tree: SourceTree, listing: Listing, targets: Sequence[Target]) -> Iterator[SampleTask]:
    ledgers = {target.name: Ledger(target.result) for target in targets}
    folders = {name: str(ledger.tensors) for name, ledger in ledgers.items()}
    readers = {target.name: ledgers[target.name].reader(target.method) for target in targets}
    for sample in listing.samples():
        task = SampleTask(source=sample["source"], stem=sample["stem"], earlier={})
        state = None  # a first export needs none
        for name, reader in readers.items():
            earlier = reader.take(sample["source"])
            if earlier and not state:
                state = tree.state(sample["source"])
            if not (earlier and is_current(earlier, sample, state, folders[name])):
                task["earlier"][name] = earlier
        if task["earlier"]:
            yield task


def _needing_room(
    tree: SourceTree, targets: Sequence[Target], tasks: Iterable[SampleTask]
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
                and earlier["stem"] == task["stem"]
                and earlier.get("source_sha256", "") == digest
                and _has_all_files(folders[name], earlier)
            )
            if not is_kept:
                yield name


def _has_all_files(folder: Path, outcome: Outcome) -> bool:
    files = tensor_files(outcome)
    return bool(files) and all(os.path.isfile(folder / path) for path, _ in files)


def _require_room(
    listing: Listing, targets: Sequence[Target], counts: Mapping[str, int], out: Path
) -> None:
    size = 0
    exports = []
    for target in targets:
        count = counts[target.name]
        if target.sample_bytes and count:
            size += count * target.sample_bytes
            samples = f"{count:,} {listing.noun}s"
            exports.append(f"{target.name}: exporting {samples} as {target.tensor_summary}")
    require_room(out, size, " and ".join(exports))
