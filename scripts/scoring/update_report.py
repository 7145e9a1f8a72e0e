"""Bring the parity and scores in an export's report.html up to date."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import Proofs
from tensormill.scoring.report import save_report

with job("export", "out") as args, work_folder(args.out, args.fingerprint):
    save_report(ImageExport(args.export), Proofs(**args.settings["proofs"]))
