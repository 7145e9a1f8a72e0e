"""Check an existing bylabel.pt, and take it in place of raw data."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.pack import adopt
from tensormill.sources.source_files import find

with job("out", path_lists=["sources"]) as args, work_folder(args.out, args.fingerprint) as out:
    found = find(args.sources, args.settings["insides"], args.settings["max_entries"])
    adopt(found.one("*"), out, args.settings["name"])
