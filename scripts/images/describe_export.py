"""Move an export's tensors into its result, with their lists, tables, manifest and report."""

from functools import partial

from tensormill.core.atomic import narrow_mode
from tensormill.core.job import job
from tensormill.exports.finish import Exporter
from tensormill.exports.labels import Labelling
from tensormill.exports.listing import Listing
from tensormill.images.convert import ImageConverter, planned_target
from tensormill.images.describe import ImageDescriber
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import Proofs
from tensormill.scoring.report import write_report
from tensormill.sources.tree import open_tree

with job("source", "listing", "result", path_lists=["shards"]) as args:
    settings, dataset = args.settings, args.settings["dataset"]
    tree, target = open_tree(args.source, settings["inside"]), planned_target(settings["target"])
    narrow_mode(args.result)
    Exporter(
        *(tree, target, partial(ImageConverter, **settings["options"])),
        *(ImageDescriber(target, dataset), dataset),
        skip=dataset["on_error"] == "skip",
    ).finish(
        *(Listing.read(args.listing), Labelling.read(args.listing), args.shards),
        *(args.fingerprint, settings["tensors_fingerprint"]),
    )
    title = "/".join(args.result.parts[-2:])
    write_report(ImageExport(args.result), tree, title, Proofs(**settings["proofs"]))
