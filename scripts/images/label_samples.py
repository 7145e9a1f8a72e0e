"""Give a dataset's images their labels."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.listing import Listing
from tensormill.images.labels.assign import label_images

with (
    job("listing", "out", path_lists=["labels", "classes"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    staged = {key: folder for key in ("labels", "classes") for folder in getattr(args, key)}
    label_images(Listing.read(args.listing), staged, args.settings).write(out)
