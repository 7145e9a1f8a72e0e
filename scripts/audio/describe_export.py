"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from functools import partial

from tensormill.audio.convert import make_converter, make_target
from tensormill.audio.describe import AudioDescriber
from tensormill.audio.samples import open_clips
from tensormill.core.job import run_job
from tensormill.exports.finish import describe_job
from tensormill.exports.requests import DescribeRequest
from tensormill.reports.page import write_first_report

job = partial(
    describe_job,
    make_target=make_target,
    make_converter=make_converter,
    make_describer=AudioDescriber,
    write_report=write_first_report,
    open_source=open_clips,
)
run_job(DescribeRequest, job)
