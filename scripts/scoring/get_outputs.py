"""Run a score's model on an export, or find the results that a device wrote for it."""

from tensormill.core.job import run_job
from tensormill.scoring.runners.job import OutputsRequest, get_outputs

run_job(OutputsRequest, get_outputs)
