"""Write an export's lists, labels, tables, other forms and manifest."""

from tensormill.core.console import say
from tensormill.core.job import job
from tensormill.images.labels.labelling import Labelling
from tensormill.images.listing import Listing
from tensormill.images.outputs.describe import describe
from tensormill.images.outputs.exported import Export

with job("source", "listing", "labels", "gathered", "manifest") as args:
    listing, labelling = Listing.read(args.listing), Labelling.read(args.labels)
    result = args.manifest.parent
    export = Export(args.source, listing, labelling, args.gathered, result, result)
    say(*describe(export, args.settings, args.fingerprint))
