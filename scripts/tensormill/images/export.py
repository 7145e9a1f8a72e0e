"""Turning one shard of a dataset into .bin files, for all the recipes that share its decoding."""

import json
from contextlib import ExitStack
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records
from tensormill.images.outcomes import OUTCOMES, TENSORS
from tensormill.images.tasks import SUMMARY, TASKS, share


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
    maker = TensorMaker(root, workplaces, max_pixels)
    progress = Progress(f"{name} shard {shard}/{shards}", "images", stop - start)
    with ExitStack() as stack:
        records = {}
        for target, workplace in workplaces.items():
            workplace.new.mkdir(parents=True)
            records[target] = stack.enter_context(atomic_text(out / target / OUTCOMES))
        for task in read_records(prepared / TASKS, start, stop):
            for target, outcome in maker.outcomes(task).items():
                records[target].write(json.dumps(outcome) + "\n")
            progress.advance()
