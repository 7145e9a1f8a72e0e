"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from tensormill.exports.describe_job import describe_job
from tensormill.reports.page import write_report
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import Proofs
from tensormill.texts.convert import make_converter, planned_target
from tensormill.texts.describe import TextDescriber
from tensormill.texts.samples import open_rows_again

with describe_job(planned_target, make_converter, TextDescriber, open_rows_again) as (args, tree):
    title = "/".join(args.result.parts[-2:])
    write_report(read_export(args.result), tree, title, Proofs(**args.settings["proofs"]))
