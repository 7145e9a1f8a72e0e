"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.finish import describe_job
from tensormill.exports.requests import DescribeRequest
from tensormill.images.convert import make_converter, make_target
from tensormill.images.describe import make_describer
from tensormill.reports.page import write_first_report

job = partial(
    describe_job,
    make_target=make_target,
    make_converter=make_converter,
    make_describer=make_describer,
    write_report=write_first_report,
)
run_job(DescribeRequest, job)
