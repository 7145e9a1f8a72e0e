"""Check a task database, and deal its records into train, valid and test."""

from tensormill.core.job import job
from tensormill.meta.features.listing import read_sizes
from tensormill.meta.found import find
from tensormill.meta.names import NB201_TASK_LIST
from tensormill.meta.shuffle import Shares
from tensormill.meta.tasks.splits import split_database

with job(path_lists=["sources", "classes"], work_folder="out") as args:
    database, *beside = (
        find([staged], [inside], args.settings["most_entries"])
        for staged, inside in zip(args.sources, args.settings["insides"], strict=True)
    )
    split_database(
        database,
        beside[0].one(NB201_TASK_LIST, "*") if beside else None,
        args.out,
        args.settings["role"],
        Shares(**args.settings["split"]),
        read_sizes(args.classes[0]) if args.classes else None,
    )
