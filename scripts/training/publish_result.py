"""Upload a result, a training's current run, or its unfinished runs."""

from tensormill.core.job import run_job
from tensormill.training.jobs import publish_result
from tensormill.training.requests import PublishRequest

run_job(PublishRequest, publish_result)
