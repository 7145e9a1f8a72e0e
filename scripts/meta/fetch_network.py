"""Load or download the network that computes features, once for all shards."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.meta.features.network import fetch_model
from tensormill.sources.source_files import find

with job("out", path_lists=["weights"]) as args, work_folder(args.out, args.fingerprint) as out:
    found = find(args.weights, args.settings["insides"], args.settings["max_entries"])
    patterns = "*.safetensors", "*.pt", "*.pth", "*.bin", "*"
    weights = found.one(*patterns) if args.weights else None
    fetch_model(out, args.settings["timm"], weights, args.settings["size"])
