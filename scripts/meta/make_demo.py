"""Make up the meta demo's images, weights and task database."""

from functools import partial

from tensormill.core.demos import DemoRequest, write_demo
from tensormill.core.job import run_job
from tensormill.meta.demo import make_demo

run_job(DemoRequest, partial(write_demo, make_demo))
