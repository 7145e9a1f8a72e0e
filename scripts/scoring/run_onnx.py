"""Feed an export's .bin files to an ONNX model."""

import os

from tensormill.core.job import job
from tensormill.core.ownership import work_folder
from tensormill.scoring.image_export import read_export
from tensormill.scoring.runners.onnx_model import load_onnx
from tensormill.scoring.runners.predict import predict

with job("export", "given", "out") as args, work_folder(args.out, args.fingerprint) as out:
    export, settings = read_export(args.export), args.settings
    threads = int(os.environ.get("OMP_NUM_THREADS", "0"))  # Snakemake sets it to the job's threads
    model = load_onnx(args.given, settings["inside"], settings["output"], export, threads)
    predict(export, model, out, settings["batch"])
