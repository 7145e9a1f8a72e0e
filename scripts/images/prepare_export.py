"""Find which of a dataset's images need exporting, and check that the disk has room for them."""

from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.prepare import tasks_job
from tensormill.exports.requests import TasksRequest
from tensormill.images.convert import make_target
from tensormill.images.samples import IMAGES

run_job(TasksRequest, partial(tasks_job, kind=IMAGES, make_target=make_target))
