"""The job that finishes an export.

It is apart from the others so that shards neither load this code nor rerun when it changes.
"""

import gc
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from tensormill.core.atomic import narrow_mode
from tensormill.core.job import job
from tensormill.exports.describe import Describer
from tensormill.exports.finish import Exporter
from tensormill.exports.jobs import Json, MakeConverter, OpenSource, open_files
from tensormill.exports.kind import Target
from tensormill.exports.labels import Labelling
from tensormill.exports.listing import Listing
from tensormill.sources.tree import SourceTree


@contextmanager
def describe_job(
    target_of: Callable[[Json], Target],
    make_converter: MakeConverter,
    describer: Callable[[Target, Json], Describer],
    open_source: OpenSource = open_files,
) -> Iterator[tuple[Namespace, SourceTree]]:
    """The result is whole when the block starts, which writes its report."""
    with job("source", "listing", "result", path_lists=["shards"]) as args:
        gc.set_threshold(100_000)  # it makes millions of records, and hardly any cycles
        settings, dataset = args.settings, args.settings["dataset"]
        tree, target = open_source(args.source, settings["reading"]), target_of(settings["target"])
        narrow_mode(args.result)
        Exporter(
            *(tree, target, partial(make_converter, tree, settings["options"])),
            *(describer(target, dataset), dataset),
            skip=dataset["on_error"] == "skip",
        ).finish(
            *(Listing.read(args.listing), Labelling.read(args.listing), args.shards),
            *(args.fingerprint, settings["tensors_fingerprint"]),
        )
        yield args, tree
