"""Make up the meta demo's images, weights and task database."""

from tensormill.core.job import job
from tensormill.core.ownership import new_files
from tensormill.meta.demo import make_demo

with (
    job("images", "weights", "database") as args,
    new_files(args.images.parent, "meta-demo") as out,
):
    make_demo(*(out / path.name for path in (args.images, args.weights, args.database)))
