"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.finish import describe_job
from tensormill.exports.requests import DescribeRequest
from tensormill.reports.page import write_first_report
from tensormill.texts.convert import make_converter, make_target
from tensormill.texts.describe import TextDescriber
from tensormill.texts.samples import open_rows_again

job = partial(
    describe_job,
    make_target=make_target,
    make_converter=make_converter,
    make_describer=TextDescriber,
    write_report=write_first_report,
    open_source=open_rows_again,
)
run_job(DescribeRequest, job)
