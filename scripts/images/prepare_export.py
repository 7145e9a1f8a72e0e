"""List a dataset's images, and find which of them need exporting."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.listing import Listing, list_samples
from tensormill.exports.prepare import prepare_export
from tensormill.images.convert import planned_target
from tensormill.images.samples import IMAGES
from tensormill.sources.tree import open_tree

with job("source", "listing", "tasks") as args:
    tree = open_tree(args.source, args.settings["inside"], args.settings["most_entries"])
    with work_folder(args.listing, args.settings["listing_fingerprint"]) as out:
        list_samples(tree, IMAGES, out)
    targets = list(map(planned_target, args.settings["targets"]))
    old_shards = args.tasks.parent.glob("shard-*-of-*")
    with work_folder(args.tasks, args.fingerprint) as out:
        prepare_export(tree, Listing.read(args.listing), targets, out, old_shards)
