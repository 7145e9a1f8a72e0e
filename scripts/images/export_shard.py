"""Turn one shard of a dataset's images into tensors."""

import os
from collections.abc import Sequence
from functools import partial

from tensormill.core.job import run_job
from tensormill.exports.kind import Converter, Target
from tensormill.exports.requests import ShardRequest
from tensormill.exports.shard import shard_job
from tensormill.sources.tree import SourceTree


def make_converter(tree: SourceTree, targets: Sequence[Target]) -> Converter:
    from tensormill.images import convert  # only now, so that an idle shard ends at once

    return convert.make_converter(tree, targets)


os.environ["OPENBLAS_NUM_THREADS"] = "1"  # shards are the parallelism
run_job(ShardRequest, partial(shard_job, make_converter=make_converter))
