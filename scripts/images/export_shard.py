"""Turn one shard of a dataset's images into tensors."""

from collections.abc import Sequence

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.kind import Converter, Target
from tensormill.exports.shard import export_shard
from tensormill.sources.tree import open_tree


def make_converter(targets: Sequence[Target]) -> Converter:
    from tensormill.images.convert import ImageConverter  # only now, so an idle shard ends at once

    return ImageConverter(targets, **args.settings["options"])


with job("source", "tasks", "out") as args, work_folder(args.out, args.fingerprint) as out:
    tree = open_tree(args.source, args.settings["inside"])
    export_shard(tree, args.tasks, out, make_converter, **args.settings["share"])
