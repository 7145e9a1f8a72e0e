"""List a dataset's images, and give them their labels."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.listing import list_samples
from tensormill.images.labels.assign import label_images
from tensormill.images.samples import IMAGES
from tensormill.sources.tree import open_tree

with (
    job("source", "out", path_lists=["labels", "classes"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    tree = open_tree(args.source, args.settings["inside"], args.settings["most_entries"])
    staged = {key: folder for key in ("labels", "classes") for folder in getattr(args, key)}
    label_images(list_samples(tree, IMAGES, out), staged, args.settings).write(out)
