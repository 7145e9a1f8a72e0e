"""Draw the demo's signs, and zip them with their labels and a PaddleOCR config."""

from functools import partial

from tensormill.core.demos import DemoRequest, write_demo
from tensormill.core.job import run_job
from tensormill.ocr.demo import make_demo_zip

run_job(DemoRequest, partial(write_demo, make_demo_zip))
