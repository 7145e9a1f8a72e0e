"""Sort the shards' features by class, into a bylabel.pt."""

from tensormill.core.job import run_job
from tensormill.meta.bylabel import pack_features
from tensormill.meta.requests import PackFeaturesRequest

run_job(PackFeaturesRequest, pack_features)
