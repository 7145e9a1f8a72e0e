"""Read and check the results that a device wrote for an export."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.device import collect_results
from tensormill.scoring.history import require_same_tensors
from tensormill.scoring.image_export import ImageExport

with job("export", "given", "out") as args, work_folder(args.out, args.fingerprint) as out:
    export = ImageExport(args.export)
    collect_results(export, args.given, out, args.settings)
    require_same_tensors(export, out, Path(args.settings["result"]), args.settings["accept"])
