"""Draw the demo's signs, and zip them with their labels and a PaddleOCR config."""

from tensormill.core.job import job
from tensormill.ocr.demo import make_demo_zip

with job("out") as args:
    make_demo_zip(args.out)
