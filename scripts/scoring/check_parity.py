"""Compare an export with timm's or torchvision's own transform."""

from tensormill.core.job import job
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.parity import check_parity
from tensormill.scoring.proofs import Proofs
from tensormill.scoring.report import save_report
from tensormill.sources.tree import open_tree

with job("export", "source", "result") as args:
    export, proofs = ImageExport(args.export), Proofs(**args.settings.pop("proofs"))
    tree = open_tree(args.source, export.manifest.settings["source"]["inside"])
    try:
        check_parity(export, tree, args.result, args.settings, args.fingerprint)
    finally:  # a failure belongs in the report most of all
        save_report(export, proofs)
