"""What must be settled before an export writes anything: what is to do, and room on the disk."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state
from tensormill.core.progress import Progress
from tensormill.core.records import read_records, write_json, write_records
from tensormill.images.listing import Listing
from tensormill.images.outcomes import Outcome
from tensormill.images.target import Target, is_current
from tensormill.images.tasks import SUMMARY, TASKS, Task
from tensormill.recipes.check import check
from tensormill.recipes.steps import to_json


def prepare_export(
    root: Path, listing: Listing, targets: Sequence[Target], out: Path, with_npy: bool
) -> None:
    """List the samples of which some target lacks a tensor that is surely current."""
    count = write_records(out / TASKS, _tasks(root, listing, targets))
    try:
        _require_room(targets, Counter({one.part: count for one in targets}), out, with_npy)
    except UserError:  # but an image that was only copied or unpacked again needs no new tensor
        tasks = Progress(f"compare {listing.origin}", "images", count).counting(
            read_records(out / TASKS)
        )
        _require_room(targets, Counter(_new_tensors(root, targets, tasks)), out, with_npy)
    recipes = {
        target.part: {"steps": to_json(target.recipe), "tensors": str(target.tensors)}
        for target in targets
    }
    write_json(out / SUMMARY, {"tasks": count, "samples": listing.count, "recipes": recipes})


def _tasks(root: Path, listing: Listing, targets: Sequence[Target]) -> Iterator[Task]:
    ledgers = [target.earlier() for target in targets]
    for sample in listing.samples():
        task = Task(source=sample["source"], stem=sample["stem"], earlier={})
        state = None
        for target, ledger in zip(targets, ledgers, strict=True):
            if earlier := ledger.take(sample["source"]):
                state = state or exact_state(f"{root}/{sample['source']}")
            if not (earlier and is_current(earlier, sample, state, target.tensors)):
                task["earlier"][target.part] = earlier
        if task["earlier"]:
            yield task


def _new_tensors(root: Path, targets: Sequence[Target], tasks: Iterable[Task]) -> Iterator[str]:
    """Its target's part for each. The old tensor stays until the gather, so both need room."""
    folders = {target.part: target.tensors for target in targets}
    for task in tasks:
        source, digest = root / task["source"], None
        with suppress(OSError):
            if any(task["earlier"].values()) and source.is_file():
                digest = file_digest(source)
        for part, earlier in task["earlier"].items():
            if not (earlier and _will_be_kept(earlier, task["stem"], digest, folders[part])):
                yield part


def _will_be_kept(earlier: Outcome, stem: str, digest: str | None, folder: Path) -> bool:
    return (
        "tensor" in earlier
        and (earlier["stem"], earlier["tensor"]["source_sha256"]) == (stem, digest)
        and os.path.isfile(f"{folder}/{stem}.bin")
    )


def _require_room(
    targets: Sequence[Target], counts: Counter[str], out: Path, with_npy: bool
) -> None:
    size, exports = 0, []
    for target in targets:
        kind, count = check(target.recipe), counts[target.part]
        if kind.size and count:
            size += count * kind.bytes(kind.size) * (1 + with_npy)
            exports.append(f"{target.name}: exporting {count:,} images as {kind}")
    require_room(out, size, " and ".join(exports))
