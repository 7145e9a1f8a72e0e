"""Put features and splits in their result folder, and write its manifest."""

from tensormill.core.job import job
from tensormill.meta.assemble import assemble

with job("result", path_lists=["pieces"]) as args:
    assemble(args.pieces, args.result, args.settings["entry"], args.fingerprint)
