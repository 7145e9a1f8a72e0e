"""The jobs that list, prepare and convert. Each kind's scripts call these with their own parts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.exports.kind import Converter, SampleKind, Target
from tensormill.exports.labels import Labels
from tensormill.exports.listing import Listing, list_samples
from tensormill.exports.prepare import prepare_export
from tensormill.exports.selection import narrow
from tensormill.exports.shard import export_shard
from tensormill.sources.tree import SourceTree, open_tree

_LABEL_LOCATIONS = ("labels", "classes", "select", "image_ids")
Json = Mapping[str, Any]
OpenSource = Callable[[Path, Json], SourceTree]  # of the staged source, and the `reading` settings
Label = Callable[[Any, Listing, Mapping[str, Path], Json], Labels]  # the tree comes first
MakeConverter = Callable[[SourceTree, Json, Sequence[Target]], Converter]  # with `options`


def open_files(staged: Path, reading: Json) -> SourceTree:
    return open_tree(staged, reading["inside"], reading["max_entries"])


def list_job(kind: SampleKind, label: Label, open_source: OpenSource = open_files) -> None:
    with (
        job("source", "out", path_lists=_LABEL_LOCATIONS) as args,
        work_folder(args.out, args.fingerprint) as out,
    ):
        tree = open_source(args.source, reading := args.settings["reading"])
        listing = list_samples(tree, kind.matching(reading.get("pattern")), out)
        staged = {key: folder for key in _LABEL_LOCATIONS for folder in getattr(args, key)}
        labels = label(tree, listing, staged, settings := args.settings["labelling"])
        narrow(listing, labels, settings["limit"])[1].write(out)


def prepare_job(
    kind: SampleKind, target: Callable[[Json], Target], open_source: OpenSource = open_files
) -> None:
    with (
        job("source", "out", path_lists=["listing"]) as args,
        work_folder(args.out, args.fingerprint) as out,
    ):
        tree = open_source(args.source, reading := args.settings["reading"])
        targets = list(map(target, args.settings["targets"]))
        if args.listing:
            listing = Listing.read(args.listing[0])
        else:
            listing = list_samples(tree, kind.matching(reading.get("pattern")), out)
        prepare_export(tree, listing, targets, out, args.out.parent)


def shard_job(make_converter: MakeConverter, open_source: OpenSource = open_files) -> None:
    with job("source", "tasks", "out") as args, work_folder(args.out, args.fingerprint) as out:
        tree = open_source(args.source, args.settings["reading"])
        converter = partial(make_converter, tree, args.settings["options"])
        export_shard(tree, args.tasks, out, converter, **args.settings["share"])
