"""Make one location ready to read: check it, and unpack or index it if it is an archive."""

from tensormill.core.job import run_job
from tensormill.packed.anywhere import run_staging
from tensormill.sources.requests import StageRequest

run_job(StageRequest, run_staging)
