"""From a model's or a device's outputs to a score's result folder."""

import hashlib
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.manifest import REPORT, Manifest
from tensormill.core.ownership import result_folder
from tensormill.core.phrases import counted
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.core.tables import path_cell, write_table
from tensormill.reports.drawing import PANEL_SIDE, data_url, seen_image
from tensormill.reports.page import score_page
from tensormill.scoring import verdict
from tensormill.scoring.catalog import heading, main_measures, shown
from tensormill.scoring.comparison import Comparison
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import SCORE, WORST
from tensormill.scoring.run import Run, RunInputs

CHANGED, LEFT_OUT = "changed.tsv", "left_out.tsv"
_DRAWN = 6


def write_score(
    inputs: RunInputs, against: RunInputs | None, out: Path, fingerprint: str | None
) -> dict[str, Any]:
    """Returns score.json. It is written even if it has `failures`."""
    reference = Run(against) if against else None
    run = Run(inputs, reference)
    comparison = Comparison(run, reference) if reference else None
    is_one_output = _add_all(run, comparison)
    task = run.task
    measures = task.measures(list(task.results))
    left_out = task.facts.pop("left_out", len(run.left_out))
    score = {"task": run.settings["task"], "count": len(task.results), **measures, **task.facts}
    score |= {"partial": bool(left_out or run.left_out), "left_out": left_out, "unit": task.unit}
    score |= {"from": run.outputs.origin, "export": run.export.identity}
    score |= {"settings": dict(sorted(run.settings.used.items())), "notes": task.notes}
    score |= {"warnings": list(verdict.doubts(run, measures, is_one_output)), "failures": []}
    if comparison:
        comparison.add_to(score, measures)
    score["failures"] += verdict.unmet(run.settings["require"] or {}, score)

    with result_folder(out, "scores") as built:
        write_json(built / SCORE, score)
        task.write_files(built, score["partial"])
        if run.left_out:
            write_table(built / LEFT_OUT, ("source",), ([path_cell(one)] for one in run.left_out))
        if comparison:
            comparison.write_changes(built / CHANGED)
        worst = list(_worst(run, comparison))
        write_json(built / WORST, {"worst": worst})
        (built / REPORT).write_text(score_page(run.name, score, worst), encoding="utf-8")
        _manifest(run, score, built, fingerprint).write(built)
    say(*_lines(out, score))
    return score


def _add_all(run: Run, comparison: Comparison | None) -> bool:
    """Returns whether different tensors all had one output."""
    images, first_outputs, first_inputs = run.export.originals, set[bytes](), set[str]()
    progress = Progress(f"scoring {run.name}", f"{run.export.noun}s", len(images))
    for place in progress.counting(range(len(images))):
        outputs = run.add(place)
        if comparison:
            comparison.add(place, outputs)
        if outputs and len(first_outputs) < 2:
            values = b"".join(one.tobytes() for one in outputs[0].values())
            first_outputs.add(hashlib.sha256(values).digest())
            first_inputs.add(run.export.digest(run.export.samples[images[place].rows[0]]))
    if comparison:
        comparison.other.finish()
    run.finish()
    return len(first_outputs) == 1 and len(first_inputs) > 2


def _worst(run: Run, comparison: Comparison | None) -> Iterator[dict[str, Any]]:
    """Those that lost most against the reference, and then the lowest."""
    results, runs = run.task.results, [run]
    losses = {}
    if comparison and comparison.has_answers:
        losses = {unit: b.quality - a.quality for unit, (a, b) in comparison.pairs().items()}
        runs.insert(0, comparison.other)
    units = [unit for unit in losses or results if results[unit].truth or losses.get(unit)]
    units.sort(key=lambda unit: (-round(losses.get(unit, 0), 3), results[unit].quality))
    for unit in units[:_DRAWN]:
        place, name, truth, *_ = results[unit]
        if not isinstance(run.export, ImageExport):
            texts = [("truth", truth), *((one.name, one.task.results[unit].answer) for one in runs)]
            words = run.export.words(place) if run.export.manifest.stage == "texts" else ""
            yield {"name": f"{name} {words}".strip(), "panels": [(*one, None) for one in texts]}
            continue
        seen = seen_image(run.export, place)
        panels = [("truth", truth, run.task.picture(unit, seen, None))]
        for one in runs:
            picture = one.task.picture(unit, seen, one.parts(place))
            panels.append((one.name, one.task.results[unit].answer, picture))
        yield {"name": name, "panels": [(*one[:2], data_url(one[2], PANEL_SIDE)) for one in panels]}


def _manifest(run: Run, score: Mapping[str, Any], built: Path, fingerprint: str | None) -> Manifest:
    record = run.outputs.record
    given = run.task.given.items()
    return Manifest(
        stage="scores",
        fingerprint=fingerprint,
        settings=run.inputs.settings,
        versions={one: version(one) for one in ("numpy", *run.task.libraries)} | record["versions"],
        summary={key: score[key] for key in ("task", "count", *main_measures(score), "partial")},
        inputs={
            "export": {"path": str(run.export.folder), "sha256": run.export.identity},
            "outputs": {"path": record["from"], "sha256": record["sha256"]},
            **{key: {"path": one.origin, "sha256": one.digest()} for key, one in given},
        },
        outputs={one.name: file_digest(one) for one in sorted(built.iterdir())},
    )


def _lines(out: Path, score: Mapping[str, Any]) -> list[str]:
    figures = [
        f"{heading(name)} {shown(name, score[name])}"
        + (f" ({score[f'{name}_hits']:,})" if f"{name}_hits" in score else "")
        for name in main_measures(score)
        if score[name] is not None
    ]
    count = counted(score["count"] or score.get("unlabelled", 0), score["unit"])
    head = f"{', '.join(figures)} of {count}" if figures else f"outputs of {count}"
    if score["partial"]:
        head = f"PARTIAL, with {score['left_out']:,} left out: {head}"
    notes = [*score["notes"], *_against_lines(score.get("against", {}))]
    notes += (f"warning: {one}." for one in score["warnings"])
    return [f"{out}: {head}", *(f"  {note}" for note in notes)]


def _against_lines(against: Mapping[str, Any]) -> Iterator[str]:
    if "changed" in against:
        name, parts = against["measure"], []
        if "difference" in against:
            ends = " to ".join(shown(name, end, "+") for end in against["interval"] or ())
            interval = f" (95% interval {ends})" if ends else ""
            parts.append(f"{heading(name)} {shown(name, against['difference'], '+')}{interval}")
        parts.append(f"{against['changed']:,} of {counted(against['count'], 'answer')} changed")
        yield f"against {against['name']}: {'; '.join(parts)}"
    softmax = " after softmax" if against.get("softmax_applied") else ""
    for name, one in against.get("outputs", {}).items():
        yield (
            f"output {name} against {against['name']}: mean cosine {one['cosine_mean']:.6f}"
            f"{softmax}, lowest {one['cosine_min']:.6f}; "
            f"mean error {one['mean_error']:.3g}, largest {one['max_error']:.3g}"
        )
    if "worst" in against:
        yield f"the lowest cosine is for {against['worst'][0]['source']}"
