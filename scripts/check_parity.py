"""Compare an export with timm's or torchvision's own transform."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.scoring.parity import check_parity
from tensormill.scoring.report import save_report
from tensormill.scoring.tensor_folder import TensorFolder
from tensormill.sources.staged import data_root

with job("export", "source", "manifest") as args:
    export, results = TensorFolder(args.export.parent), Path(args.settings.pop("results"))
    root = data_root(args.source, export.manifest.settings["source"]["inside"])
    try:
        check_parity(export, root, args.manifest.parent, args.settings, args.fingerprint)
    finally:  # a failure belongs in the report most of all
        save_report(export, results)
