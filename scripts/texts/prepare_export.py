"""Find which of a dataset's texts need exporting, and check that the disk has room for them."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.prepare import tasks_job
from tensormill.exports.requests import TasksRequest
from tensormill.texts.convert import make_target
from tensormill.texts.samples import TEXTS, open_rows_again

run_job(
    TasksRequest,
    partial(tasks_job, kind=TEXTS, make_target=make_target, open_source=open_rows_again),
)
