"""Make one location ready to read: check it, and unpack it if it is an archive."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage, stage_download

with job(work_folder="out") as args:
    make_ready = stage_download if args.settings["is_download"] else stage
    make_ready(
        Path(args.settings["path"]),
        args.out,
        SourceLimits(**args.settings["limits"]),
        args.settings["sha256"],
        args.settings["encoding"],
    )
