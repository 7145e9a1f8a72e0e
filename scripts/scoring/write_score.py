"""Decode a score's outputs, measure them, and compare them with another score's."""

from tensormill.core.job import run_job
from tensormill.scoring.requests import ScoreRequest
from tensormill.scoring.score import write_score

run_job(ScoreRequest, write_score)
