"""Convert one checkpoint to every format that is asked for."""

from tensormill.core.job import run_job
from tensormill.weights.convert import convert_weights
from tensormill.weights.requests import ConvertRequest

run_job(ConvertRequest, convert_weights)
