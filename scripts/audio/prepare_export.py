"""Find which of a dataset's clips need exporting, and check that the disk has room for them."""

from tensormill.audio.convert import planned_target
from tensormill.audio.samples import AUDIO
from tensormill.exports.jobs import prepare_job

prepare_job(AUDIO, planned_target)
