"""Find the results that a device wrote for an export, and check that they are not out of date."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import read_export
from tensormill.scoring.runners.device_files import collect_results
from tensormill.scoring.runners.history import require_same_tensors

with job("export", "given", "out") as args, work_folder(args.out, args.fingerprint) as out:
    export = read_export(args.export)
    collect_results(export, args.given, out, args.settings)
    require_same_tensors(export, out, Path(args.settings["result"]), args.settings["accept"])
