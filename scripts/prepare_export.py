"""Find which samples need exporting, and check that the disk has room for them."""

from tensormill.core.atomic import remove
from tensormill.core.job import job
from tensormill.images.listing import Listing
from tensormill.images.prepare import prepare_export
from tensormill.images.salvage import salvage
from tensormill.images.target import Target
from tensormill.sources.staged import data_root

with job("source", "listing", work_folder="out") as args:
    root = data_root(args.source, args.settings["inside"])
    targets = [Target.from_plan(target) for target in args.settings["targets"]]
    old_shards = list(args.out.parent.glob("shard-*"))  # of a run that failed
    for target in targets:
        salvage(target, old_shards)
    remove(*old_shards)
    prepare_export(root, Listing.read(args.listing), targets, args.out, args.settings["with_npy"])
