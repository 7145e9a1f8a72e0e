"""Feed an export's .bin files to a pretrained timm model."""

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.predict import predict
from tensormill.scoring.timm_model import load_timm

with (
    job("export", "out", path_lists=["given"]) as args,
    work_folder(args.out, args.fingerprint) as out,
):
    export = ImageExport(args.export)
    predict(export, load_timm(args.settings["timm"], export), out, args.settings["batch"])
