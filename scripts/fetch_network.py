"""Load or download the network that computes features, once for all shards."""

from tensormill.core.job import job
from tensormill.meta.features.network import fetch_model
from tensormill.meta.found import find

with job(path_lists=["weights"], work_folder="out") as args:
    found = find(args.weights, args.settings["insides"], args.settings["most_entries"])
    patterns = "*.safetensors", "*.pt", "*.pth", "*.bin", "*"
    weights = found.one(*patterns) if args.weights else None
    fetch_model(args.out, args.settings["timm"], weights, args.settings["size"])
