"""Make one location ready to read: check it, and unpack or index it if it is an archive."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.packed.stage import stage_source
from tensormill.sources.limits import SourceLimits

with (
    job("out") as args,
    work_folder(args.out, args.fingerprint, args.settings["keep_strays"]) as out,
):
    stage_source(
        args.settings["parts"],
        out,
        SourceLimits(**args.settings["limits"]),
        args.settings["sha256"],
        args.settings["encoding"],
        args.settings["of_images"],
        args.settings["in_place"],
    )
