"""Make up the meta demo's images, weights and task database."""

from tensormill.core.job import job
from tensormill.meta.demo import make_demo

with job("images", "weights", "database") as args:
    make_demo(args.images, args.weights, args.database)
