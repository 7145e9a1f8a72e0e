"""Make the demo checkpoint and zip it."""

from tensormill.core.job import job
from tensormill.core.ownership import new_files
from tensormill.weights.demo import make_demo_zip

with job("out") as args, new_files(args.out.parent, "weights-demo") as out:
    make_demo_zip(out / args.out.name)
