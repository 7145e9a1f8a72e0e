"""Check that every sample is accounted for, and move the shards' tensors into the result."""

from tensormill.core.job import job
from tensormill.images.gather import gather
from tensormill.images.listing import Listing
from tensormill.images.target import Target
from tensormill.sources.staged import data_root

with job("source", "listing", path_lists=["shards"], work_folder="out") as args:
    root = data_root(args.source, args.settings.pop("inside"))
    target = Target.from_plan(args.settings.pop("target"))
    gather(root, Listing.read(args.listing), target, args.shards, args.out, **args.settings)
