"""Check a task database, and deal its records into train, valid and test."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.listing import read_sizes
from tensormill.meta.shuffle import Shares
from tensormill.meta.tasks.splits import split_database
from tensormill.sources.source_files import find

with (
    job("out", path_lists=["sources", "classes"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    database, *beside = (
        find([staged], [inside], args.settings["max_entries"])
        for staged, inside in zip(args.sources, args.settings["insides"], strict=True)
    )
    shares = args.settings["split"]
    split_database(
        database,
        {
            name: one.one(name, "*")
            for name, one in zip(args.settings["beside"], beside, strict=True)
        },
        out,
        args.settings["role"],
        Shares(**shares) if shares else None,
        read_sizes(args.classes[0]) if args.classes else None,
    )
