"""Make the demo checkpoint and zip it."""

from tensormill.core.job import job
from tensormill.weights.demo import make_demo_zip

with job("out") as args:
    make_demo_zip(args.out)
