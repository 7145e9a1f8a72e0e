"""Convert one checkpoint to every format that is asked for."""

from tensormill.core.job import job
from tensormill.core.manifest import MANIFEST
from tensormill.weights.convert import convert, convert_to_file
from tensormill.weights.source import Source

with job("out", path_lists=["staged"]) as args:
    source = Source.from_record(args.settings.pop("where"), next(iter(args.staged), None))
    if args.out.name == MANIFEST:
        convert(source, args.out.parent, args.settings, args.fingerprint)
    else:
        convert_to_file(source, args.out, args.settings)
