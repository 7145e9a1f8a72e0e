"""Check a task database, and deal its records into train, valid and test."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.listing import read_sizes
from tensormill.meta.names import NB201_TASK_LIST
from tensormill.meta.shuffle import Shares
from tensormill.meta.tasks.splits import split_database
from tensormill.sources.source_files import find

with (
    job("out", path_lists=["sources", "classes"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    database, *beside = (
        find([staged], [inside], args.settings["most_entries"])
        for staged, inside in zip(args.sources, args.settings["insides"], strict=True)
    )
    split_database(
        database,
        beside[0].one(NB201_TASK_LIST, "*") if beside else None,
        out,
        args.settings["role"],
        Shares(**args.settings["split"]),
        read_sizes(args.classes[0]) if args.classes else None,
    )
