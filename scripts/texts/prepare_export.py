"""Find which of a dataset's texts need exporting, and check that the disk has room for them."""

from tensormill.exports.jobs import prepare_job
from tensormill.texts.convert import planned_target
from tensormill.texts.samples import TEXTS, open_rows_again

prepare_job(TEXTS, planned_target, open_rows_again)
