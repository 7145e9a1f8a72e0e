"""Make one location ready to read: check it, and unpack it if it is an archive."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage

with job(work_folder="out") as args:
    stage(
        Path(args.settings["path"]),
        args.out,
        SourceLimits(**args.settings["limits"]),
        args.settings["sha256"],
        args.settings["encoding"],
    )
