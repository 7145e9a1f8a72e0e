"""Feed an export's .bin files to a pretrained transformers model."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import read_export
from tensormill.scoring.runners.huggingface_model import load_huggingface
from tensormill.scoring.runners.predict import predict

with job("export", "given", "out") as args, work_folder(args.out, args.fingerprint) as out:
    export, settings = read_export(args.export), args.settings
    model = load_huggingface(args.given, settings["task"], settings["output"], export)
    predict(export, model, out, settings["batch"])
