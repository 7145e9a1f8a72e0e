"""From a model's or a device's outputs to a score's result folder."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import REPORT, Manifest
from tensormill.core.ownership import result_folder
from tensormill.core.phrases import counted
from tensormill.core.records import write_json
from tensormill.core.tables import path_cell, write_table
from tensormill.core.user_code import Dependencies, DependencyRecord
from tensormill.reports.checks import SCORE, WORST
from tensormill.reports.drawing import PANEL_SIDE, data_url, seen_image
from tensormill.reports.page import save_report, score_page
from tensormill.scoring.compare import Comparison, score_runs
from tensormill.scoring.limits import drop_limits, require_known_measures
from tensormill.scoring.metrics import (
    AGREEMENT,
    COSINE_MEAN,
    COSINE_MIN,
    MAX_ERROR,
    MEAN_ERROR,
    main_figures,
)
from tensormill.scoring.requests import HEAD_DEPENDENCIES, ScoreRequest
from tensormill.scoring.run import Run
from tensormill.scoring.standing import RunFacts
from tensormill.scoring.verdict import Unscored, judge, unscored

CHANGED = "changed.tsv"
LEFT_OUT = "left_out.tsv"
_DRAWN = 6


def write_score(request: ScoreRequest) -> None:
    """The result is written even if the score has `failures`."""
    run = _opened(request)
    comparisons = score_runs([run], run.reference)
    comparison = comparisons[0] if comparisons else None
    _require_all_keys_used(run)
    require_known_measures(run.score.require or {}, run.task, bool(comparison))
    left_out = unscored(run)
    score = _document(run, comparison, left_out)
    worst = [_worst_sample(run, comparison, unit) for unit in _worst_units(run, comparison)]
    dependencies = _dependencies(run)

    with result_folder(request.out, "scores") as built:
        write_json(built / SCORE, score)
        run.task.write_files(built, score["partial"], score["failures"])
        if left_out.names:
            rows = ([path_cell(name)] for name in left_out.names)
            write_table(built / LEFT_OUT, ("source",), rows)
        if comparison and comparison.has_answers and run.task.has_answers:
            comparison.write_changes(built / CHANGED)
        write_json(built / WORST, {"worst": worst})
        (built / REPORT).write_text(score_page(run.name, score, worst), encoding="utf-8")
        _manifest(run, score, built, request).write(built)
        if request.code_revision:
            record = DependencyRecord(dependencies, request.code_revision)
            record.write(request.out / HEAD_DEPENDENCIES)
    say(*_lines(run, request.out, score))
    if request.report:
        save_report(run.export, request.report)


def _opened(request: ScoreRequest) -> Run:
    """Each run is set against the one after it."""
    run = None
    for name in reversed(list(request.runs)):
        run = Run(name, request.runs[name], request.folders[name], request.max_entries, run)
    assert run is not None
    return run


def _require_all_keys_used(run: Run) -> None:
    """`tensormill score` gives its flags to the reference too, which may be the one to use them."""
    used_by_reference = run.reference.settings if run.reference else {}
    unused = [f"`{key}`" for key in run.unused_keys() if key not in used_by_reference]
    if unused:
        raise UserError(
            f"{run.outputs.origin}: with these outputs and this truth, nothing depends on "
            f"{' or '.join(unused)}. Remove that, or check `head` and `truth`."
        )


def _dependencies(run: Run) -> Dependencies:
    """What users' heads and metrics have read. It refuses if a file was edited meanwhile."""
    dependencies = Dependencies()
    for each in filter(None, (run, run.reference)):
        dependencies.add(each.task.dependencies())
        if each.python_head:
            dependencies.add(each.python_head.function.dependencies())
    return dependencies


def _document(run: Run, comparison: Comparison | None, left_out: Unscored) -> dict[str, Any]:
    """score.json."""
    task = run.task
    score = {
        "task": run.score.task,
        "count": len(task.results),
        "measure": task.main_metric.name if task.metrics else None,
        **run.measures,
        **task.facts,
        "partial": left_out.count > 0,
        "left_out": left_out.count,
        "unit": task.unit,
        "from": run.outputs.origin,
        "export": run.export.identity,
        "settings": run.settings,
        "signature": run.signature,
        "assumed": run.assumptions,
        "notes": task.notes + (comparison.notes if comparison else []),
        "warnings": [],
        "failures": [],
        "diagnosis": [],
    }
    if not task.has_truth:
        score["has_truth"] = False
    if run.outputs.record.device:
        score["device"] = run.outputs.record.device
    if comparison:
        if not task.metrics:  # so these are all that it has
            score |= {metric.name: comparison.figures[metric.name] for metric in AGREEMENT}
        score["against"] = comparison.figures
    verdict = judge(run, comparison, score)
    return score | asdict(verdict)


def _worst_units(run: Run, comparison: Comparison | None) -> list[int]:
    """Those that lost most against the reference, and then the lowest."""
    results = run.task.results
    if not run.task.has_truth:  # so none is worse than another
        return list(results)[:: len(results) // _DRAWN or 1][:_DRAWN]
    losses = {}
    if comparison and comparison.has_answers:
        for unit, (ours, theirs) in comparison.shared_results().items():
            losses[unit] = theirs.quality - ours.quality
    units = [unit for unit in losses or results if results[unit].truth or losses.get(unit)]
    units.sort(key=lambda unit: (-round(losses.get(unit, 0), 3), results[unit].quality))
    return units[:_DRAWN]


def _worst_sample(run: Run, comparison: Comparison | None, unit: int) -> dict[str, Any]:
    """Its name, and a panel for the truth and for each run: a title, a text and maybe a picture."""
    result = run.task.results[unit]
    runs = [run]
    if comparison and comparison.has_answers and unit in comparison.reference.task.results:
        runs.insert(0, comparison.reference)
    titles = ["truth" if run.task.has_truth else "input"] + [each.name for each in runs]
    texts = [result.truth] + [each.task.results[unit].answer for each in runs]
    name = result.name
    urls: list[str | None] = [None] * len(titles)
    legend = []
    if run.task.view:
        seen = seen_image(run.task.view, result.sample)
        pictures = [run.task.picture(unit, seen, None)]
        answers = [(each.task, each.decoded(result.sample)) for each in runs]
        pictures += [task.picture(unit, seen, decoded) for task, decoded in answers]
        legend = run.task.legend(unit, answers)
        urls = [data_url(picture, PANEL_SIDE, has_lines=bool(legend)) for picture in pictures]
    elif run.export.manifest.stage == "texts":
        name = f"{name} {run.export.words(result.sample)}".strip()
    sample = {"name": name, "panels": list(zip(titles, texts, urls, strict=True))}
    return sample | {"legend": legend} if legend else sample


def _manifest(run: Run, score: Mapping[str, Any], built: Path, request: ScoreRequest) -> Manifest:
    record = run.outputs.record
    libraries = {name: version(name) for name in ("numpy", *run.task.libraries)}
    figures = {metric.name: value for metric, value in main_figures(score)}
    written = (request.folders[run.name].outputs / record.file_name).stat().st_mtime
    facts = RunFacts(
        date=date.fromtimestamp(written).isoformat(),
        model_sha256=record.model_sha256,
        model_bytes=record.model_bytes,
        latency_ms=record.latency_ms,
        throughput=record.throughput,
    )
    inputs: dict[str, Any] = {
        "export": {"path": str(run.export.folder), "sha256": run.export.identity},
        "outputs": {"path": record.origin, "sha256": record.sha256, "run": asdict(facts)},
    }
    for key, truth in run.files.items():
        inputs[key] = {"path": truth.origin, "sha256": truth.digest()}
    files = sorted(filter(Path.is_file, built.rglob("*")))
    return Manifest(
        stage="scores",
        fingerprint=request.fingerprint,
        settings=run.score.runner.without_secrets(run.score.model_dump(mode="json")),
        versions=libraries | record.versions,
        summary={
            "task": score["task"],
            "count": score["count"],
            **figures,
            "partial": score["partial"],
        },
        inputs=inputs,
        outputs={str(path.relative_to(built)): file_digest(path) for path in files},
    )


def _lines(run: Run, out: Path, score: Mapping[str, Any]) -> list[str]:
    figures = []
    for metric, value in main_figures(score):
        if value is not None:
            hits = score.get(f"{metric.name}_hits")
            in_brackets = "" if hits is None else f" ({hits:,})"
            figures.append(f"{metric.heading} {metric.shown(value)}{in_brackets}")
    count = counted(score["count"] or len(run.task.results), score["unit"])
    summary = f"{', '.join(figures) or 'outputs'} of {count}"
    if score["partial"]:
        summary = f"PARTIAL, with {score['left_out']:,} left out: {summary}"
    details = [f"assumed: {assumption}" for assumption in score["assumed"]]
    details += score["notes"]
    details += _against_lines(run, score.get("against", {}))
    details += [f"warning: {warning}." for warning in score["warnings"]]
    if not score["failures"]:  # or else it is printed with those
        details += [f"diagnosis: {finding}." for finding in score["diagnosis"]]
    return [f"{out}: {summary}"] + [f"  {line}" for line in details]


def _against_lines(run: Run, against: Mapping[str, Any]) -> Iterator[str]:
    if "measure" in against:
        findings = []
        limited = drop_limits(run.score.require or {}, run.task)
        for metric in dict.fromkeys([run.task.main_metric, *limited]):
            gap = against.get("measures", {}).get(metric.name)
            if gap:
                ends = " to ".join(metric.shown(end, "+") for end in gap["interval"] or ())
                interval = f" (95% interval {ends})" if ends else ""
                finding = f"{metric.heading} {metric.shown(gap['difference'], '+')}{interval}"
                if metric.is_relative:
                    finding += f", which is {gap['difference'] / gap['value']:+.2%}"
                findings.append(finding)
        if "changed" in against:
            findings.append(
                f"{against['changed']:,} of {counted(against['count'], 'answer')} changed"
            )
        else:
            for metric in run.task.comparison_metrics:
                findings.append(f"{metric.heading} {metric.shown(against.get(metric.name))}")
        yield f"against {against['name']}: {'; '.join(findings)}"
    softmax = " after softmax" if against.get("softmax_applied") else ""
    for name, figures in against.get("outputs", {}).items():
        yield (
            f"output {name} against {against['name']}: "
            f"mean cosine {figures[COSINE_MEAN.name]:.6f}{softmax}, "
            f"lowest {figures[COSINE_MIN.name]:.6f}; "
            f"mean error {figures[MEAN_ERROR.name]:.3g}, largest {figures[MAX_ERROR.name]:.3g}"
        )
    if "worst" in against:
        yield f"the lowest cosine is for {against['worst'][0]['source']}"
