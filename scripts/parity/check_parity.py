"""Compare an export with what timm, torchvision or transformers make of the same samples."""

from tensormill.core.job import run_job
from tensormill.parity.check import check_parity
from tensormill.parity.requests import ParityRequest

run_job(ParityRequest, check_parity)
