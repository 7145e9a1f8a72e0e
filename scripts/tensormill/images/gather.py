"""Joining the shards' tensors into a result's bin/ folder."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tensormill.core.atomic import atomic_folder, link_or_copy, narrow_mode
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.records import read_json, write_json, write_records
from tensormill.images.listing import Listing
from tensormill.images.outcomes import OUTCOMES, TENSORS, read_outcomes
from tensormill.images.prepare import RECIPE
from tensormill.images.result_files import BIN, remove_descriptions, require_only_our_files

TALLY = "tally.json"


def gather(listing: Listing, shards: Sequence[Path], out: Path, result: Path, skip: bool) -> None:
    """Replace `result`/bin at a stroke, and keep all outcomes in `out`.

    A failure leaves the earlier result as it was, and the shards too, for the next attempt.
    """
    out.mkdir(parents=True, exist_ok=True)
    write_records(out / OUTCOMES, chain.from_iterable(map(read_outcomes, shards)))
    exported = _count_exported(listing, out, skip)
    require_only_our_files(result)

    result.mkdir(parents=True, exist_ok=True)
    narrow_mode(result)
    with atomic_folder(result / BIN) as folder:
        for shard in shards:
            for outcome in read_outcomes(shard):
                if "tensor" in outcome:
                    name = f"{outcome['stem']}.bin"
                    link_or_copy(shard / TENSORS / name, folder / name)
        remove_descriptions(result)
    write_json(out / RECIPE, read_json(shards[0] / RECIPE))
    write_json(out / TALLY, {"exported": exported})


def _count_exported(listing: Listing, out: Path, skip: bool) -> int:
    rejects = []
    for sample, outcome in zip(listing.samples(), read_outcomes(out), strict=True):
        if outcome["source"] != sample["source"]:
            raise ValueError(f"the shards do not follow the listing at {sample['source']}")
        if "rejected" in outcome:
            rejects.append(f"{outcome['source']}: {outcome['rejected']}")
    if len(rejects) == listing.count:
        raise UserError(f"{listing.origin}: no image can be exported. Replace them:", rejects)
    if rejects and not skip:
        raise UserError(
            f"{listing.origin}: {len(rejects):,} of {counted(listing.count, 'image')} cannot be "
            "exported. Replace them, or set `on_error` to skip to leave them out:",
            rejects,
        )
    return listing.count - len(rejects)
