"""Check a task database, and deal its records into train, valid and test."""

from tensormill.core.job import run_job
from tensormill.meta.requests import SplitTasksRequest
from tensormill.meta.tasks.splits import split_tasks

run_job(SplitTasksRequest, split_tasks)
