"""The samples that the shards have to look at, and each shard's share of them."""

import math
from typing import TypedDict

from tensormill.images.outcomes import Outcome

SUMMARY, TASKS = "tasks.json", "tasks.jsonl"
_WORTH_STARTING_FOR = 200  # loading the libraries takes about as long as this many photos


class Task(TypedDict):
    source: str
    stem: str
    earlier: dict[str, Outcome | None]  # for each target that needs it, what its ledger says


def share(tasks: int, samples: int, shard: int, shards: int) -> tuple[int, int]:
    """The start and stop of the `shard`th run of tasks, from 1. A small update leaves some idle."""
    least = min(_WORTH_STARTING_FOR, samples / shards)
    busy = min(shards, max(math.ceil(tasks / least), 1))
    start, stop = (tasks * min(place, busy) // busy for place in (shard - 1, shard))
    return start, stop
