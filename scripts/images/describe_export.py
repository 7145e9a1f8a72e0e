"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from tensormill.exports.describe_job import describe_job
from tensormill.images.convert import make_converter, planned_target
from tensormill.images.describe import describer
from tensormill.reports.page import write_report
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import Proofs

with describe_job(planned_target, make_converter, describer) as (args, tree):
    title = "/".join(args.result.parts[-2:])
    write_report(read_export(args.result), tree, title, Proofs(**args.settings["proofs"]))
