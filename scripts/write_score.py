"""Work out accuracy, and agreement with another score's outputs."""

from pathlib import Path

from tensormill.core.job import job
from tensormill.scoring.report import save_report
from tensormill.scoring.score import Run, write_score

with job("manifest", path_lists=["exports", "outputs"]) as args:
    results = Path(args.settings.pop("results"))
    parts = zip(args.settings.pop("runs"), args.exports, args.outputs, strict=True)
    run, *against = (
        Run.read(export=path.parent, folder=folder, **own) for own, path, folder in parts
    )
    write_score(
        run, next(iter(against), None), args.manifest.parent, args.settings, args.fingerprint
    )
    save_report(run.export, results)
