"""Sort the shards' features by class, into a bylabel.pt."""

from tensormill.core.job import job
from tensormill.core.ownership import OwnedFolder, work_folder
from tensormill.meta.features.pack import pack

with job("listing", "network", "out", path_lists=["shards"]) as args:
    with work_folder(args.out, args.fingerprint) as out:
        pack(args.listing, args.network, args.shards, out, **args.settings)
    for shard in args.shards:  # they are temporary, and Snakemake knows only their receipts
        OwnedFolder(shard).clear()
