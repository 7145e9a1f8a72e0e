"""Load or download the network that computes features, once for all shards."""

from tensormill.core.job import run_job
from tensormill.meta.network import fetch_network
from tensormill.meta.requests import FetchNetworkRequest

run_job(FetchNetworkRequest, fetch_network)
