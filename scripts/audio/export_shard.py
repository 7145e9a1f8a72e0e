"""Turn one shard of a dataset's clips into tensors."""

from collections.abc import Sequence
from functools import partial

from tensormill.audio.samples import open_clips
from tensormill.core.job import run_job
from tensormill.exports.kind import Converter, Target
from tensormill.exports.requests import ShardRequest
from tensormill.exports.shard import shard_job
from tensormill.sources.tree import SourceTree


def make_converter(tree: SourceTree, targets: Sequence[Target]) -> Converter:
    from tensormill.audio import convert  # only now, so that an idle shard ends at once

    return convert.make_converter(tree, targets)


run_job(ShardRequest, partial(shard_job, make_converter=make_converter, open_source=open_clips))
