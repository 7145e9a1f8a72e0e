"""`tensormill bin`: the steps of prep_bin in one command, with no config file and no conda."""

import os
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tensormill.cli.flags import ENTRY, add_source_flags, as_config, stage_here
from tensormill.cli.one_off import output_folder
from tensormill.config.model import Config
from tensormill.images.describe import Export, describe
from tensormill.images.export import export_shard
from tensormill.images.gather import gather
from tensormill.images.label import label_images
from tensormill.images.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.recipe import DEFAULT_PRESET, PRESETS
from tensormill.images.result_files import BIN, DESCRIPTIONS
from tensormill.images.scan import list_images
from tensormill.sources.location import local_path, require_apart, require_existing
from tensormill.sources.staged import Staged, data_root


def main(parser: ArgumentParser, arguments: list[str]) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help="a folder or an archive of images")
    add("out", metavar="OUT", type=Path, help="the result folder")
    add("--recipe", default=DEFAULT_PRESET, help="default: %(default)s")
    add("--labels", help="none, to take no labels from class folders")
    add("--on-error", choices=("fail", "skip"), help="for unusable images; default: fail")
    add("--info-prefix", metavar="DIR", help="the .bin files' folder on the target board")
    add("--max-image-pixels", metavar="N", help="as limits.image_pixels")
    add("-j", "--jobs", type=int, metavar="N", help="processes; default: one for each core")
    add_source_flags(parser)
    args = parser.parse_args(arguments)
    keys = {key: getattr(args, key) for key in ("labels", "on_error", "info_prefix")}
    keys |= {"recipes": [args.recipe], "shards": args.jobs or _usable_cores()}
    _export(as_config("bin", "images", args, keys), args.out)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _export(config: Config, out: Path) -> None:
    dataset = config.images[ENTRY]
    source = local_path(dataset.source.url)
    require_existing(source)
    require_apart(source, out)
    require_apart(out / BIN, source)

    with output_folder(out, "images", (BIN, *DESCRIPTIONS)) as work:
        staged, listed, labelled = work / "source", work / "listing", work / "labels"
        stage_here(dataset.source.plain(), config, staged)
        list_images(staged, listed, dataset.source.inside, config.limits.entries)
        listing = Listing.read(listed)
        label_images(listing, labelled, use_folders=dataset.labels is None)
        shards = _export_shards(config, data_root(staged, dataset.source.inside), listing, work)
        gather(listing, shards, work / "gathered", out, skip=dataset.on_error == "skip")
        export = Export(Staged.read(staged), listing, Labelling.read(labelled), work / "gathered")
        describe(export, out, config.export_settings(ENTRY, dataset.recipes[0]))


def _export_shards(config: Config, root: Path, listing: Listing, work: Path) -> list[Path]:
    dataset = config.images[ENTRY]
    count = min(dataset.shards, listing.count)
    folders = [work / f"shard-{shard}" for shard in range(1, count + 1)]
    with ProcessPoolExecutor(count) as pool:
        jobs = [
            pool.submit(
                export_shard,
                root,
                listing,
                folder,
                name=dataset.recipes[0],
                recipe=PRESETS[dataset.recipes[0]],
                shard=shard,
                shards=count,
                max_pixels=config.limits.image_pixels,
            )
            for shard, folder in enumerate(folders, 1)
        ]
        for job in jobs:
            job.result()
    return folders
