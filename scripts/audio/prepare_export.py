"""Find which of a dataset's clips need exporting, and check that the disk has room for them."""

from functools import partial

from tensormill.audio.convert import make_target
from tensormill.audio.samples import AUDIO, open_clips
from tensormill.core.job import run_job
from tensormill.exports.prepare import tasks_job
from tensormill.exports.requests import TasksRequest

run_job(
    TasksRequest, partial(tasks_job, kind=AUDIO, make_target=make_target, open_source=open_clips)
)
