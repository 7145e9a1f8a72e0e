"""Sort the shards' features by class, into a bylabel.pt."""

from tensormill.core.job import job
from tensormill.meta.features.pack import pack

with job("listing", "network", path_lists=["shards"], work_folder="out") as args:
    pack(args.listing, args.network, args.shards, args.out, **args.settings)
