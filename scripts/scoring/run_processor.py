"""Put a few images through an image processor, for `tensormill diff`."""

from tensormill.core.job import job
from tensormill.diff.backends import write_tensors

with job("out") as args:
    write_tensors(**args.settings, out=args.out)
