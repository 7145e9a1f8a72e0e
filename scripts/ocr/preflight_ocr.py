"""Check one PaddleOCR fine-tuning, and write its repairs."""

from tensormill.core.job import run_job
from tensormill.ocr.preflight import preflight
from tensormill.ocr.requests import PreflightRequest

run_job(PreflightRequest, preflight)
