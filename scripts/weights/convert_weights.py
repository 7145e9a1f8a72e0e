"""Convert one checkpoint to every format that is asked for."""

from tensormill.core.job import job
from tensormill.weights.convert import convert, convert_to_file
from tensormill.weights.source import Source

with job("out", path_lists=["staged", "staged_like"]) as args:
    source = Source.from_record(args.settings["source"], next(iter(args.staged), None))
    like = None
    if args.settings.get("like"):
        like = Source.from_record(args.settings["like"], next(iter(args.staged_like), None))
    if args.settings.get("is_one_file"):  # as `tensormill weights` may ask
        convert_to_file(source, args.out, args.settings["conversion"], like)
    else:
        convert(source, args.out, args.settings["conversion"], args.fingerprint, like)
