"""Finding each sample's tensor: in the result already, in a shard, or nowhere yet."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from tensormill.core.file_states import exact_state
from tensormill.core.progress import Progress
from tensormill.images.listing import Listing, Sample
from tensormill.images.outcomes import OUTCOMES, TENSORS, Outcome, surviving_outcomes
from tensormill.images.target import Target, is_current
from tensormill.images.tasks import Task

if TYPE_CHECKING:
    from tensormill.images.tensor_maker import TensorMaker


def choose(
    root: Path,
    listing: Listing,
    target: Target,
    shards: Sequence[Path],
    scratch: Path,
    max_pixels: int,
) -> Iterator[tuple[Outcome, Path | None]]:
    """Each sample's outcome, and the folder of its tensor unless that is in the result already.

    What has changed since the shards ran, or was moved by a gather that was killed, is checked by
    its digest, and if need be made again in `scratch`.
    """
    progress = Progress(f"{target.result}", "tensors checked again")

    @lru_cache(2)
    def maker(at: Path) -> "TensorMaker":
        from tensormill.images.tensor_maker import TensorMaker, Workplace  # slow, and seldom needed

        return TensorMaker(root, {target.name: Workplace(target.recipe, at, scratch)}, max_pixels)

    def checked_again(sample: Sample, known: Outcome | None, at: Path) -> tuple[Outcome, Path]:
        task = Task(source=sample["source"], stem=sample["stem"], earlier={target.name: known})
        [(_, outcome)] = maker(at).outcomes([task])
        progress.advance()
        return outcome, scratch if (scratch / f"{sample['stem']}.bin").exists() else at

    ledger, from_shards = target.earlier(), _shards_outcomes(target, shards)
    waiting = next(from_shards, None)
    for sample in listing.samples():
        outcome, folder = ledger.take(sample["source"]), target.tensors
        state = exact_state(f"{root}/{sample['source']}")
        if waiting and waiting[0]["source"] == sample["source"]:
            (outcome, shard), waiting = waiting, next(from_shards, None)
            if "rejected" in outcome:
                yield outcome, None
                continue
            if is_current(outcome, sample, state, shard):
                yield outcome, shard
                continue
            if exact_state(f"{shard}/{sample['stem']}.bin"):
                folder = shard
        if not (outcome and is_current(outcome, sample, state, folder)):
            outcome, folder = checked_again(sample, outcome, folder)
        yield outcome, folder if "tensor" in outcome and folder is not target.tensors else None


def _shards_outcomes(target: Target, shards: Sequence[Path]) -> Iterator[tuple[Outcome, Path]]:
    for part in (shard / target.part for shard in shards):
        folder = part / TENSORS
        yield from ((outcome, folder) for outcome in surviving_outcomes(part / OUTCOMES))
