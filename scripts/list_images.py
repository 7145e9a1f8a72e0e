"""Find a dataset's images, put them in order and name their tensors."""

from tensormill.core.job import job
from tensormill.images.scan import list_images

with job("source", work_folder="out") as args:
    list_images(args.source, args.out, **args.settings)
