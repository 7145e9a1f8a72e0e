"""Feed an export's .bin files to a pretrained timm model."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import read_export
from tensormill.scoring.runners.predict import predict
from tensormill.scoring.runners.timm_model import load_timm

with (
    job("export", "out", path_lists=["given"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    export, settings = read_export(args.export), args.settings
    model = load_timm(settings["timm"], export, settings["classifies"])
    predict(export, model, out, settings["batch"])
