"""Put a few images through an image processor, for `tensormill diff`."""

from tensormill.core.job import run_job
from tensormill.diff.backends import ProcessorRequest, run_processor

run_job(ProcessorRequest, run_processor)
