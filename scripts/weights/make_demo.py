"""Make the demo checkpoint and zip it."""

from functools import partial

from tensormill.core.demos import DemoRequest, write_demo
from tensormill.core.job import run_job
from tensormill.weights.demo import make_demo_zip

run_job(DemoRequest, partial(write_demo, make_demo_zip))
