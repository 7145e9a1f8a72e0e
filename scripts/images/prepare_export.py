"""Find which of a dataset's images need exporting, and check that the disk has room for them."""

from tensormill.exports.jobs import prepare_job
from tensormill.images.convert import planned_target
from tensormill.images.samples import IMAGES

prepare_job(IMAGES, planned_target)
