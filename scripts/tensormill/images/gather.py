"""Bringing a result's bin/ folder up to date, from the shards' tensors and those already in it."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, narrow_mode, partial_path, remove
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.file_states import StateSum
from tensormill.core.phrases import counted
from tensormill.core.records import read_records, write_json, write_records
from tensormill.images.choose import choose
from tensormill.images.listing import Listing
from tensormill.images.outcomes import OUTCOMES, TENSORS, Outcome, move_tensor
from tensormill.images.result_files import BIN, TALLY, remove_descriptions, require_only_our_files
from tensormill.images.target import RECIPE, Target
from tensormill.recipes.steps import to_json

_CHOICES = "choices.jsonl"  # for each sample: its outcome, and the folder of its new tensor, if any


def gather(
    root: Path,
    listing: Listing,
    target: Target,
    shards: Sequence[Path],
    out: Path,
    *,
    skip: bool,
    max_pixels: int,
) -> None:
    """Keep all outcomes in `out`. A refusal leaves the result and the shards as they were.

    Files are moved and never copied, and a gather that was killed can be repeated.
    """
    require_only_our_files(target.result)
    (out / TENSORS).mkdir(parents=True)
    rejects, kept = [], set()
    with open(out / _CHOICES, "w", encoding="ascii") as choices:
        for outcome, folder in choose(root, listing, target, shards, out / TENSORS, max_pixels):
            choices.write(f"{json.dumps([outcome, folder and str(folder)])}\n")
            if "rejected" in outcome:
                rejects.append(f"{outcome['source']}: {outcome['rejected']}")
            elif folder is None:
                kept.add(f"{outcome['stem']}.bin")
    _refuse_rejects(listing, rejects, skip)

    tally = _update_tensors(target, kept, out)
    target.keep_ledger(out / OUTCOMES)
    remove(out / _CHOICES, out / TENSORS)
    write_json(out / RECIPE, {"steps": to_json(target.recipe), "versions": target.versions})
    write_json(out / TALLY, {"tensors": str(tally)})
    if kept:
        made = listing.count - len(rejects) - len(kept)
        say(f"{target.result}: {counted(len(kept), 'tensor')} kept, {made:,} made")


def _refuse_rejects(listing: Listing, rejects: list[str], skip: bool) -> None:
    if len(rejects) == listing.count:
        raise UserError(f"{listing.origin}: no image can be exported. Replace them:", rejects)
    if rejects and not skip:
        raise UserError(
            f"{listing.origin}: {len(rejects):,} of {counted(listing.count, 'image')} cannot be "
            "exported. Replace them, or set `on_error` to skip to leave them out:",
            rejects,
        )


def _update_tensors(target: Target, kept: set[str], out: Path) -> StateSum:
    """bin/ goes by another name meanwhile, so that no one finds it half old and half new."""
    final, aside = target.result / BIN, partial_path(target.result / BIN)
    target.result.mkdir(parents=True, exist_ok=True)
    narrow_mode(target.result)
    remove_descriptions(target.result)
    if final.exists():
        remove(aside)
        final.rename(aside)
    aside.mkdir(FOLDER_MODE, exist_ok=True)
    remove(*(aside / name for name in os.listdir(aside) if name not in kept))
    tally = StateSum()

    def placed() -> Iterator[Outcome]:
        for outcome, folder in read_records(out / _CHOICES):
            if folder:
                move_tensor(outcome, folder, aside)
            if "tensor" in outcome:
                tally.add_exact(f"{outcome['stem']}.bin", outcome["tensor_state"])
            yield outcome

    write_records(out / OUTCOMES, placed())
    aside.rename(final)
    return tally
