"""Turn one shard of a dataset's clips into tensors."""

from tensormill.audio.convert import make_converter
from tensormill.exports.jobs import shard_job

shard_job(make_converter)
