"""Draw the demo's signs, and zip them with their labels and a PaddleOCR config."""

from tensormill.core.job import job
from tensormill.core.ownership import new_files
from tensormill.ocr.demo import make_demo_zip

with job("out") as args, new_files(args.out.parent, "ocr-demo") as out:
    make_demo_zip(out / args.out.name)
