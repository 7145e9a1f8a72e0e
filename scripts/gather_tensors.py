"""Check that every sample is accounted for, and move the shards' tensors into the result."""

from pathlib import Path

from tensormill.core.atomic import remove
from tensormill.core.job import job
from tensormill.images.gather import gather
from tensormill.images.listing import Listing

with job("listing", path_lists=["shards"], work_folder="out") as args:
    result, skip = Path(args.settings["result"]), args.settings["skip"]
    gather(Listing.read(args.listing), args.shards, args.out, result, skip)
    # A failed run with another shard count may have left its tensors.
    remove(*set(args.out.parent.glob("shard-*")) - set(args.shards))
