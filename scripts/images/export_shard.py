"""Turn one shard of a dataset's images into tensors."""

from typing import Any

from tensormill.exports.jobs import shard_job
from tensormill.exports.kind import Converter


def make_converter(*arguments: Any) -> Converter:
    from tensormill.images import convert  # only now, so that an idle shard ends at once

    return convert.make_converter(*arguments)


shard_job(make_converter)
