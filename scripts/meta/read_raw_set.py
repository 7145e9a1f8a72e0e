"""Read a dataset as it was downloaded: its labels, and its pixels or image files."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.scan import scan
from tensormill.packed.raw_set import Choices
from tensormill.sources.source_files import find

with (
    job("out", path_lists=["sources", "classmap"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    settings, count = args.settings, len(args.sources)
    found = find(args.sources, settings["insides"][:count], settings["max_entries"])
    beside = find(args.classmap, settings["insides"][count:], settings["max_entries"])
    scan(
        found,
        out,
        settings["name"],
        Choices(settings["part"], settings["level"]),
        settings["format"],
        settings["class_order"],
        beside.one("map_clsloc.txt", "*") if args.classmap else None,
    )
