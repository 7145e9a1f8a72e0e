"""Turn one shard of a dataset's images into tensors."""

import os
from typing import Any

from tensormill.exports.jobs import shard_job
from tensormill.exports.kind import Converter


def make_converter(*arguments: Any) -> Converter:
    from tensormill.images import convert  # only now, so that an idle shard ends at once

    return convert.make_converter(*arguments)


os.environ["OPENBLAS_NUM_THREADS"] = "1"  # shards are the parallelism
shard_job(make_converter)
