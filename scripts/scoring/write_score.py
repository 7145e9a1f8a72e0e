"""Work out accuracy, and agreement with another score's outputs."""

from tensormill.core.job import job
from tensormill.scoring.proofs import Proofs
from tensormill.scoring.report import save_report
from tensormill.scoring.score import Run, write_score

with job("result", path_lists=["exports", "outputs"]) as args:
    parts = zip(args.settings["runs"], args.exports, args.outputs, strict=True)
    run, *against = (Run.read(export=path, folder=folder, **own) for own, path, folder in parts)
    write_score(
        run, next(iter(against), None), args.result, args.settings["score"], args.fingerprint
    )
    save_report(run.export, Proofs(**args.settings["proofs"]))
