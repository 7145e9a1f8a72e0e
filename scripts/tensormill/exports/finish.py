"""The last step of an export, which replaces the result, and all the steps in one call."""

import gc
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.cores import die_with_parent
from tensormill.core.locks import locked
from tensormill.core.manifest import RECEIPT, REPORT
from tensormill.core.ownership import PREVIOUS, OwnedFolder, discard
from tensormill.core.upgrade import ANY_CONTENT
from tensormill.exports.describe import Describer, Draft, describe
from tensormill.exports.gather import Gathering
from tensormill.exports.kind import MakeConverter, SampleKind, Target
from tensormill.exports.labels import Labelling, Labels
from tensormill.exports.listing import Listing, list_samples
from tensormill.exports.lists import BIN
from tensormill.exports.prepare import prepare_export
from tensormill.exports.selection import narrow
from tensormill.exports.shard import TENSORS, export_shard, new_tensors, part_name
from tensormill.sources.tree import SourceTree


@dataclass(frozen=True)
class Exporter:
    tree: SourceTree
    target: Target
    make_converter: MakeConverter
    describer: Describer = field(default_factory=Describer)
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the manifest
    skip: bool = False  # whether unusable samples are left out

    def finish(
        self,
        listing: Listing,
        labelling: Labelling,
        shards: Sequence[Path],
        fingerprint: str | None = None,
        tensors_fingerprint: str | None = None,
    ) -> None:
        """A refusal leaves the result and the shards as they were. A killed run can be repeated."""
        result = OwnedFolder(self.target.result, listing.kind)
        with result.scratch() as scratch:
            gathering = Gathering(listing, self.target, shards, scratch)
            gathering.collect(self.tree, self.make_converter, self.skip)
            draft = Draft(scratch / "result", self.tree, listing, labelling, self.target, gathering)
            draft.folder.mkdir()
            account = describe(draft, self.describer, self.settings, fingerprint)

            files = result.files_of(draft.folder)
            # A tensor that is edited is made again, so it stays ours whatever it holds.
            files |= {name: ANY_CONTENT for name in files if name.startswith(f"{BIN}/")}
            files[f"{BIN}/"] = ANY_CONTENT
            result.require_free([*files, REPORT])
            discard(result.private / PREVIOUS)
            result.remove(name for name in list(result.files) if not name.startswith(f"{BIN}/"))
            result.claim(files)
            gathering.fill_bin(tensors_fingerprint)
            result.move_in(draft.folder)
            result.settle(files)
        self._remove_parts(shards)
        say(*account)

    def _remove_parts(self, shards: Sequence[Path]) -> None:
        part = f"{part_name(self.target)}/"
        for shard in map(OwnedFolder, shards):
            if (receipt := shard.path / RECEIPT).exists():  # those of `run` end with its scratch
                with locked(receipt):  # exports that share the shard all rewrite its record
                    shard.remove(name for name in list(shard.files) if name.startswith(part))
        if shards:
            discard(folder := new_tensors(shards[0].parent, self.target))
            with suppress(OSError):  # it stays while it holds another export's
                folder.parent.rmdir()
            OwnedFolder(shards[0].parent / TENSORS).prune()

    def run(
        self,
        kind: SampleKind,
        label: Callable[[Listing], Labels] | None = None,
        processes: int = 1,
    ) -> None:
        """The whole export, with no Snakemake. `make_converter` must be one that can be pickled."""
        with OwnedFolder(self.target.result, kind.name).scratch("shards") as work:
            listing = list_samples(self.tree, kind, work)
            labels = label(listing) if label else Labels("none", [None] * listing.count)
            listing, labels = narrow(listing, labels, self.settings.get("limit"))
            labelling = labels.write(work)
            prepare_export(self.tree, listing, [self.target], work, work)
            count = min(processes, listing.count)
            shards = [work / f"shard-{number}" for number in range(1, count + 1)]
            export = partial(export_shard, self.tree, work, name=self.target.name, shards=count)
            with ProcessPoolExecutor(count, initializer=_start_worker) as pool:
                jobs = [
                    pool.submit(export, folder, self.make_converter, shard=number)
                    for number, folder in enumerate(shards, 1)
                ]
                for job in jobs:
                    job.result()
            self.finish(listing, labelling, shards)


def _start_worker() -> None:
    gc.freeze()  # the parent's garbage may own threads, which a fork would wait for in vain
    die_with_parent()
