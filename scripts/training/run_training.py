"""Give a training a complete run: the one that it has, or a new one."""

from tensormill.core.job import run_job
from tensormill.training.jobs import run_training
from tensormill.training.requests import TrainRequest

run_job(TrainRequest, run_training)
