"""Compute the features of one shard of a dataset."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.extract import Extraction, extract
from tensormill.sources.source_files import roots

with (
    job("listing", "network", "out", path_lists=["sources"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    folders = roots(args.sources, args.settings.pop("insides"))
    extract(args.listing, folders, args.network, out, Extraction(**args.settings))
