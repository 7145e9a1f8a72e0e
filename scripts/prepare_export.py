"""Find which samples need exporting, and check that the disk has room for them."""

from tensormill.core.atomic import remove
from tensormill.core.job import job
from tensormill.images.listing import Listing
from tensormill.images.prepare import prepare_export
from tensormill.images.target import Target
from tensormill.sources.staged import data_root

with job("source", "listing", work_folder="out") as args:
    remove(*args.out.parent.glob("shard-*"))  # of a failed run, perhaps with another count
    root = data_root(args.source, args.settings["inside"])
    targets = [Target.from_plan(target) for target in args.settings["targets"]]
    prepare_export(root, Listing.read(args.listing), targets, args.out, args.settings["with_npy"])
