"""Feed an export's .bin files to an ONNX model."""

import os

from tensormill.core.job import job
from tensormill.scoring.onnx_model import load_onnx
from tensormill.scoring.predict import predict
from tensormill.scoring.tensor_folder import TensorFolder

with job("export", "given", work_folder="out") as args:
    export, settings = TensorFolder(args.export.parent), args.settings
    threads = int(os.environ.get("OMP_NUM_THREADS", "0"))  # Snakemake sets it to the job's threads
    model = load_onnx(args.given, settings["inside"], settings["output"], export, threads)
    predict(export, model, args.out, settings["batch"])
