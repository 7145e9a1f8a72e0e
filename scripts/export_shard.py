"""Turn one shard of a dataset's images into tensors."""

from tensormill.core.job import job
from tensormill.images.export import export_shard
from tensormill.sources.staged import data_root

with job("source", "prepared", work_folder="out") as args:
    root = data_root(args.source, args.settings.pop("inside"))
    export_shard(root, args.prepared, args.out, **args.settings)
