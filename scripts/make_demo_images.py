"""Draw the demo dataset and zip it."""

from tensormill.core.job import job
from tensormill.images.demo import make_demo_zip

with job("out") as args:
    make_demo_zip(args.out)
