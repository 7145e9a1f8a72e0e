"""Fail if a score has failures, such as a limit that it does not meet."""

from tensormill.core.job import run_job
from tensormill.scoring.check import check_score
from tensormill.scoring.requests import CheckRequest

run_job(CheckRequest, check_score)
