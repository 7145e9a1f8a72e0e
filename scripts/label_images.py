"""Give a dataset's images their labels."""

from tensormill.core.job import job
from tensormill.images.label import label_images
from tensormill.images.listing import Listing

with job("listing", work_folder="out") as args:
    label_images(Listing.read(args.listing), args.out, **args.settings)
