"""Give a dataset's images their labels."""

from tensormill.core.job import job
from tensormill.images.labels.assign import label_images
from tensormill.images.listing import Listing

with job("listing", path_lists=["labels", "classes"], work_folder="out") as args:
    staged = {key: folder for key in ("labels", "classes") for folder in getattr(args, key)}
    label_images(Listing.read(args.listing), args.out, staged, args.settings)
