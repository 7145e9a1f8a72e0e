"""Bring the copy of one remote location up to date."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.sources.remote.fetch import fetch, read_request

with job("out") as args, work_folder(args.out, args.fingerprint):
    location, limits, storage = read_request(args.settings)
    fetch(
        location,
        args.out.parent,
        limits,
        storage,
        args.settings["version"],
        args.settings["keep_strays"],
    )
