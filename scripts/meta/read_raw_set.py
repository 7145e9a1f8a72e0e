"""Read a dataset as it was downloaded: its labels, and its pixels or image files."""

from tensormill.core.job import run_job
from tensormill.meta.raw_sets import read_raw_set
from tensormill.meta.requests import ReadRawSetRequest

run_job(ReadRawSetRequest, read_raw_set)
