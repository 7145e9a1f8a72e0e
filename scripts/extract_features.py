"""Compute the features of one shard of a dataset."""

from tensormill.core.job import job
from tensormill.meta.features.extract import Extraction, extract
from tensormill.meta.found import roots

with job("listing", "network", path_lists=["sources"], work_folder="out") as args:
    folders = roots(args.sources, args.settings.pop("insides"))
    extract(args.listing, folders, args.network, args.out, Extraction(**args.settings))
