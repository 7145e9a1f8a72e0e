"""Print a remote location's version, or why there is none. The plan runs this, not a rule."""

from tensormill.core.job import run_job
from tensormill.sources.remote.fetch import look_at_source
from tensormill.sources.requests import LookRequest

run_job(LookRequest, look_at_source)
