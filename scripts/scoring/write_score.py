"""Decode a score's outputs, measure them, and compare them with another score's."""

from tensormill.core.job import job
from tensormill.reports.page import save_report
from tensormill.scoring.image_export import read_export
from tensormill.scoring.proofs import Proofs
from tensormill.scoring.run import RunInputs
from tensormill.scoring.score import write_score

with job("result", path_lists=["exports", "outputs", "given"]) as args:
    settings, staged = args.settings, {one.name: one for one in args.given}
    run, *against = (
        RunInputs(
            *(own["name"], read_export(export), outputs, own["score"]),
            {key: staged[name] for key, name in own["staged"].items()},
            settings["max_entries"],
        )
        for own, export, outputs in zip(settings["runs"], args.exports, args.outputs, strict=True)
    )
    write_score(run, next(iter(against), None), args.result, args.fingerprint)
    save_report(run.export, Proofs(**settings["proofs"]))
