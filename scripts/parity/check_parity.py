"""Compare an export with what timm, torchvision or transformers make of the same samples."""

from tensormill.core.job import job
from tensormill.parity.check import check_parity
from tensormill.reports.page import save_report
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import Proofs
from tensormill.sources.tree import open_tree

with job("export", "source", "result", path_lists=["answer"]) as args:
    export, proofs = read_export(args.export), Proofs(**args.settings.pop("proofs"))
    # An export of texts holds them itself.
    inside = (
        None if export.manifest.stage == "texts" else export.manifest.settings["source"]["inside"]
    )
    tree, answer = open_tree(args.source, inside), next(iter(args.answer), None)
    try:
        check_parity(export, tree, answer, args.result, args.settings, args.fingerprint)
    finally:  # a failure belongs in the report most of all
        save_report(export, proofs)
