"""Write an export's report.html."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.scoring.report import write_report
from tensormill.scoring.tensor_folder import TensorFolder
from tensormill.sources.staged import data_root

with job("export", "source") as args:
    export = TensorFolder(args.export.parent)
    root = data_root(args.source, export.manifest.settings["source"]["inside"])
    write_report(export, root, args.settings["title"], Path(args.settings["results"]))
