"""Check an existing bylabel.pt, and take it in place of raw data."""

from tensormill.core.job import job
from tensormill.meta.features.pack import adopt
from tensormill.meta.found import find

with job(path_lists=["sources"], work_folder="out") as args:
    found = find(args.sources, args.settings["insides"], args.settings["most_entries"])
    adopt(found.one("*"), args.out, args.settings["name"])
