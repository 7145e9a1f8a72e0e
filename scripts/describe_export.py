"""Write an export's .info file, labels, tables and manifest."""

from tensormill.core.job import job
from tensormill.images.describe import Export, describe
from tensormill.images.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.sources.staged import Staged

with job("source", "listing", "labels", "gathered", "manifest") as args:
    export = Export(
        Staged.read(args.source),
        Listing.read(args.listing),
        Labelling.read(args.labels),
        args.gathered,
    )
    describe(export, args.manifest.parent, args.settings, args.fingerprint)
