"""Turning one shard of a dataset into .bin files, for all the recipes that share its decoding."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.memory import keep_freed_memory
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records
from tensormill.core.small_files import will_read
from tensormill.images.outcomes import OUTCOMES, TENSORS
from tensormill.images.tasks import SUMMARY, TASKS, Task, share

_TASKS_AT_ONCE, _READ_AHEAD = 500, 16


def export_shard(
    root: Path, prepared: Path, out: Path, *, name: str, shard: int, shards: int, max_pixels: int
) -> None:
    """Do the `shard`th of `shards` runs of tasks, counting from 1, into a folder for each target.

    An unusable image is recorded and not raised, so that one run can list all of them.
    """
    summary = read_json(prepared / SUMMARY)
    start, stop = share(summary["tasks"], summary["samples"], shard, shards)
    out.mkdir(parents=True, exist_ok=True)
    if start == stop:
        return
    # Imported only now, so that an idle shard ends at once.
    from tensormill.images.tensor_maker import TensorMaker, Workplace
    from tensormill.recipes.steps import from_json

    workplaces = {
        target: Workplace(from_json(one["steps"]), Path(one["tensors"]), out / target / TENSORS)
        for target, one in summary["recipes"].items()
    }
    keep_freed_memory()
    maker = TensorMaker(root, workplaces, max_pixels)
    progress = Progress(f"{name} shard {shard}/{shards}", "images", stop - start)
    with ExitStack() as stack:
        records = {}
        for target, workplace in workplaces.items():
            workplace.new.mkdir(parents=True)
            record = atomic_text(out / target / OUTCOMES, durable=False)
            records[target] = stack.enter_context(record)
        tasks = progress.counting(_read_ahead(root, read_records(prepared / TASKS, start, stop)))
        while outcomes := maker.outcomes(islice(tasks, _TASKS_AT_ONCE)):
            for target, outcome in outcomes:
                records[target].write(json.dumps(outcome) + "\n")


def _read_ahead(root: Path, tasks: Iterator[Task]) -> Iterator[Task]:
    """The disk fetches each batch of images while the one before it is decoded."""
    ready: list[Task] = []
    while coming := list(islice(tasks, _READ_AHEAD)):
        for task in coming:
            will_read(f"{root}/{task['source']}")
        yield from ready
        ready = coming
    yield from ready
