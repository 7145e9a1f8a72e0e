"""Feed an export's .bin files to a pretrained timm model."""

from tensormill.core.job import job
from tensormill.scoring.predict import predict
from tensormill.scoring.tensor_folder import TensorFolder
from tensormill.scoring.timm_model import load_timm

with job("export", path_lists=["given"], work_folder="out") as args:
    export = TensorFolder(args.export.parent)
    predict(export, load_timm(args.settings["timm"], export), args.out, args.settings["batch"])
