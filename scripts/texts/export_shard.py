"""Turn one shard of a dataset's texts into tensors."""

from tensormill.exports.jobs import shard_job
from tensormill.texts.convert import make_converter
from tensormill.texts.samples import open_rows_again

shard_job(make_converter, open_rows_again)
