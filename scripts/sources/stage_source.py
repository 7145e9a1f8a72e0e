"""Make one location ready to read: check it, and unpack it if it is an archive."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage, stage_download

with (
    job("out") as args,
    work_folder(args.out, args.fingerprint, args.settings["keep_strays"]) as out,
):
    make_ready = stage_download if args.settings["is_download"] else stage
    make_ready(
        Path(args.settings["path"]),
        out,
        SourceLimits(**args.settings["limits"]),
        args.settings["sha256"],
        args.settings["encoding"],
    )
