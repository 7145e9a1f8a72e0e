"""Joining the shards' tensors into a result's bin/ folder."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, atomic_folder, link_or_copy, remove
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted, examples
from tensormill.core.records import read_json, write_json, write_records
from tensormill.images.listing import Listing
from tensormill.images.outcomes import OUTCOMES, TENSORS, VERSIONS, read_outcomes
from tensormill.images.result_files import BIN, DESCRIPTIONS
from tensormill.sources.litter import is_litter

TALLY = "tally.json"


def gather(listing: Listing, shards: Sequence[Path], out: Path, result: Path, skip: bool) -> None:
    """Replace `result`/bin at a stroke, and keep all outcomes in `out`.

    A failure leaves the earlier result as it was, and the shards too, for the next attempt.
    """
    out.mkdir(parents=True, exist_ok=True)
    write_records(out / OUTCOMES, chain.from_iterable(map(read_outcomes, shards)))
    exported = _count_exported(listing, out, skip)
    _require_only_tensors(result / BIN)

    result.mkdir(parents=True, exist_ok=True)
    result.chmod(result.stat().st_mode & ~(0o777 ^ FOLDER_MODE) & 0o7777)
    with atomic_folder(result / BIN) as folder:
        for shard in shards:
            for outcome in read_outcomes(shard):
                if "tensor" in outcome:
                    name = f"{outcome['stem']}.bin"
                    link_or_copy(shard / TENSORS / name, folder / name)
        remove(*(result / name for name in DESCRIPTIONS))
    write_json(out / VERSIONS, read_json(shards[0] / VERSIONS))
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


def _require_only_tensors(folder: Path) -> None:
    names = os.listdir(folder) if folder.exists() else []
    if others := sorted(name for name in names if not (name.endswith(".bin") or is_litter(name))):
        raise UserError(
            f"{folder} is about to be replaced, but holds files that tensormill did not write: "
            f"{examples(others)}. Move them elsewhere and run again."
        )
