"""Check one PaddleOCR fine-tuning, and write its repairs."""

import os
import sys
from pathlib import Path

from tensormill.core.cores import usable_cores
from tensormill.core.job import job
from tensormill.ocr.model.check import Runner
from tensormill.ocr.preflight import preflight
from tensormill.ocr.settings import Settings, trial_command
from tensormill.sources.staged import data_root

with job("result", path_lists=["staged"]) as args:
    folders = map(data_root, args.staged, args.settings["insides"])
    threads = int(os.environ["OMP_NUM_THREADS"])  # Snakemake sets it to the job's threads
    settings = Settings.from_record(args.settings["preflight"], *folders)
    command = trial_command(settings, lambda: Path(sys.executable), Path(__file__).parents[1])
    preflight(
        settings,
        args.result,
        Runner(lambda: command, min(threads, usable_cores())),
        args.fingerprint,
    )
