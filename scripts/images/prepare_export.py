"""Find which of a dataset's images need exporting, and check that the disk has room for them."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.listing import list_samples
from tensormill.exports.prepare import prepare_export
from tensormill.images.convert import planned_target
from tensormill.images.samples import IMAGES
from tensormill.sources.tree import open_tree

with job("source", "out") as args, work_folder(args.out, args.fingerprint) as out:
    tree = open_tree(args.source, args.settings["inside"], args.settings["most_entries"])
    targets = list(map(planned_target, args.settings["targets"]))
    old_shards = args.out.parent.glob("shard-*-of-*")
    prepare_export(tree, list_samples(tree, IMAGES, out), targets, out, old_shards)
