"""Draw the demo dataset and zip it."""

from tensormill.core.job import job
from tensormill.core.ownership import new_files
from tensormill.images.demo import make_demo_zip

with job("out") as args, new_files(args.out.parent, "images-demo") as out:
    make_demo_zip(out / args.out.name)
