"""Turn one shard of a dataset's texts into tensors."""

import os

from tensormill.exports.jobs import shard_job
from tensormill.texts.convert import make_converter
from tensormill.texts.samples import open_rows_again

os.environ["TOKENIZERS_PARALLELISM"] = "false"  # shards are the parallelism
shard_job(make_converter, open_rows_again)
