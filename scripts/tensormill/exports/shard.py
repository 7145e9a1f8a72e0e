"""One shard of an export: which tasks it takes, and where their tensors and outcomes go."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from tensormill.core.atomic import atomic_text
from tensormill.core.junk_files import PRIVATE
from tensormill.core.progress import Progress
from tensormill.core.records import read_json, read_records
from tensormill.exports.kind import MakeConverter, Target
from tensormill.exports.ledger import OUTCOMES, Ledger, Outcome, surviving_outcomes
from tensormill.exports.maker import TensorMaker
from tensormill.sources.tree import SourceTree

SUMMARY, TASKS, TENSORS = "tasks.json", "tasks.jsonl", "tensors"
_WORTH_STARTING_FOR = 200  # loading the libraries takes about as long as this many photos
_TASKS_AT_ONCE = 500


def export_shard(
    tree: SourceTree,
    prepared: Path,
    out: Path,
    make_converter: MakeConverter,
    *,
    name: str,
    shard: int,
    shards: int,
) -> None:
    """Do the `shard`th of `shards` runs of tasks, counting from 1. `out` gets their outcomes.

    An unusable sample is recorded and not raised, so that one run can list all of them.
    """
    summary = read_json(prepared / SUMMARY)
    start, stop = share(summary["tasks"], summary["samples"], shard, shards)
    if start == stop:
        return
    targets = [Target(**one | {"result": Path(one["result"])}) for one in summary["targets"]]
    earlier = {one.name: Ledger(one.result).tensors for one in targets}
    new = {one.name: new_tensors(Path(summary["work"]), one) for one in targets}
    maker = TensorMaker(tree, make_converter(targets), earlier, new)
    progress = Progress(f"{name} shard {shard}/{shards}", f"{summary['noun']}s", stop - start)
    with ExitStack() as stack:
        records = {
            one.name: stack.enter_context(atomic_text(out / part_name(one) / OUTCOMES, False))
            for one in targets
        }
        tasks = read_records(prepared / TASKS, start, stop)
        while outcomes := maker.outcomes(islice(tasks, _TASKS_AT_ONCE), progress):
            for target, outcome in outcomes:
                records[target].write(json.dumps(outcome) + "\n")


def share(tasks: int, samples: int, shard: int, shards: int) -> tuple[int, int]:
    """The start and stop of the `shard`th run of tasks, from 1. A small update leaves some idle."""
    least = min(_WORTH_STARTING_FOR, samples / shards)
    busy = min(shards, max(math.ceil(tasks / least), 1))
    start, stop = (tasks * min(place, busy) // busy for place in (shard - 1, shard))
    return start, stop


def part_name(target: Target) -> str:
    """Of its folder in a shard."""
    return f"{target.name[:100]}-{target.method}"


def new_tensors(work: Path, target: Target) -> Path:
    """All the shards in `work` write to this one folder, so that it can become bin/ as it is.

    It is unfinished work, which needs no record of its files: see core/ownership.py.
    """
    return work / TENSORS / PRIVATE / "shards.partial" / part_name(target)


def shard_outcomes(target: Target, shards: Sequence[Path]) -> Iterator[Outcome]:
    for shard in shards:
        yield from surviving_outcomes(shard / part_name(target) / OUTCOMES)
