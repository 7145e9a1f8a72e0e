"""What must be settled before an export writes anything: what is to do, and room on the disk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill.core.disk import require_room
from tensormill.core.file_states import exact_state
from tensormill.core.records import write_json, write_records
from tensormill.images.listing import Listing
from tensormill.images.target import Target, is_current
from tensormill.images.tasks import SUMMARY, TASKS, Task
from tensormill.recipes.check import check
from tensormill.recipes.steps import to_json


def prepare_export(
    root: Path, listing: Listing, targets: Sequence[Target], out: Path, with_npy: bool
) -> None:
    """List the samples of which some target lacks a tensor that is surely current."""
    counts: Counter[str | None] = Counter()  # None: tasks; a target's name: its new tensors

    def tasks() -> Iterator[Task]:
        ledgers = [target.earlier() for target in targets]
        for sample in listing.samples():
            task = Task(source=sample["source"], stem=sample["stem"], earlier={})
            state = None
            for target, ledger in zip(targets, ledgers, strict=True):
                if (earlier := ledger.take(sample["source"])) is None:
                    counts[target.name] += 1
                else:
                    state = state or exact_state(f"{root}/{sample['source']}")
                    if is_current(earlier, sample, state, target.tensors):
                        continue
                task["earlier"][target.part] = earlier
            if task["earlier"]:
                counts[None] += 1
                yield task

    write_records(out / TASKS, tasks())
    _require_room(targets, counts, out, with_npy)
    recipes = {
        target.part: {"steps": to_json(target.recipe), "tensors": str(target.tensors)}
        for target in targets
    }
    write_json(out / SUMMARY, {"tasks": counts[None], "samples": listing.count, "recipes": recipes})


def _require_room(
    targets: Sequence[Target], counts: Counter[str | None], out: Path, with_npy: bool
) -> None:
    size, exports = 0, []
    for target in targets:
        kind, count = check(target.recipe), counts[target.name]
        if kind.size and count:
            size += count * kind.bytes(kind.size) * (1 + with_npy)
            exports.append(f"{target.name}: exporting {count:,} images as {kind}")
    require_room(out, size, " and ".join(exports))
