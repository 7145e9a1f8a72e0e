"""Bring the parity and scores in an export's report.html up to date."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.reports.page import save_report
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import Proofs

with job("export", "out") as args, work_folder(args.out, args.fingerprint):
    save_report(read_export(args.export), Proofs(**args.settings["proofs"]))
