"""Check an existing bylabel.pt, and take it in place of raw data."""

from tensormill.core.job import run_job
from tensormill.meta.bylabel import adopt_features
from tensormill.meta.requests import AdoptFeaturesRequest

run_job(AdoptFeaturesRequest, adopt_features)
