"""Keeping the work of a first export that failed, say on a bad image that is since replaced."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.file_states import exact_state
from tensormill.core.natural import natural_key
from tensormill.core.records import write_records
from tensormill.images.outcomes import OUTCOMES, TENSORS, Outcome, move_tensor, surviving_outcomes
from tensormill.images.target import Target


def salvage(target: Target, old_shards: Sequence[Path]) -> None:
    """Make their tensors the target's earlier ones, unless it has some already."""
    ordered = sorted(old_shards, key=lambda shard: natural_key(shard.name))
    parts = [part for shard in ordered if ((part := shard / target.part) / OUTCOMES).exists()]
    if parts and not target.tensors.exists():
        target.tensors.mkdir(FOLDER_MODE, parents=True)
        write_records(
            target.ledger, (one for part in parts for one in _moved(part, target.tensors))
        )


def _moved(part: Path, folder: Path) -> Iterator[Outcome]:
    for outcome in surviving_outcomes(part / OUTCOMES):
        state = exact_state(f"{part}/{TENSORS}/{outcome['stem']}.bin")
        if "tensor" in outcome and state == outcome["tensor_state"]:
            move_tensor(outcome, part / TENSORS, folder)
            yield outcome
