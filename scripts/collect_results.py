"""Read and check the results that a device wrote for an export."""

from tensormill.core.job import job
from tensormill.scoring.device import collect_results
from tensormill.scoring.tensor_folder import TensorFolder

with job("export", "given", work_folder="out") as args:
    collect_results(TensorFolder(args.export.parent), args.given, args.out, args.settings)
