"""Bring the copy of one remote location up to date."""

from tensormill.core.job import run_job
from tensormill.sources.remote.fetch import fetch_source
from tensormill.sources.requests import FetchRequest

run_job(FetchRequest, fetch_source)
