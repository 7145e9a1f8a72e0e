"""Bring the copy of one remote location up to date."""

from tensormill.core.job import job
from tensormill.sources.remote.fetch import fetch
from tensormill.sources.remote.request import read_request

with job(work_folder="out") as args:
    location, limits, storage = read_request(args.settings)
    fetch(location, args.out.parent, limits, storage, args.settings["version"])
