"""The report.html of an export and of a score, from the template beside this module."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.atomic import FILE_MODE, atomic_text
from tensormill.core.errors import UserError
from tensormill.core.locks import locked
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.ownership import OwnedFolder, work_folder
from tensormill.core.phrases import counted
from tensormill.core.records import read_json, write_json
from tensormill.core.tables import read_table
from tensormill.core.upgrade import ANY_CONTENT
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.exports.own_samples import files_of
from tensormill.exports.requests import DescribeRequest
from tensormill.exports.result import Export, Sample, seeded
from tensormill.image_io.decode import decode
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS, UnusableImageError
from tensormill.images.pixel_view import PixelView, drawable
from tensormill.recipes.steps import flow_yaml, step_lines
from tensormill.reports.checks import (
    PARITY,
    REPORTED_SCORES,
    SCORE,
    WORST,
    ReportedChecks,
    UpdateReportRequest,
)
from tensormill.reports.drawing import data_url, tensor_pixels
from tensormill.reports.templates import macros_beside
from tensormill.sources.tree import SourceTree

_PICTURES = 16
_NOTED_PICTURES = 4
_MEASURED = 64
_THUMBNAIL_SIDE = 200
_VALUES_SHOWN = 12
_CHECKS_SECTION = re.compile(r'(?s)<section id="proofs">.*?</section>')


def write_first_report(request: DescribeRequest, tree: SourceTree) -> None:
    """For an export's last job. Parity and score jobs add to the report later."""
    result = request.recipe.result
    if request.results is None:  # a one-off command
        write_report(Export(result), tree, title=str(result))
    else:
        checks = ReportedChecks(request.results, request.scores)
        write_report(Export(result), tree, f"{result.parent.name}/{result.name}", checks)


def write_report(
    export: Export, tree: SourceTree, title: str, checks: ReportedChecks | None = None
) -> None:
    manifest = export.manifest
    view = drawable(export)
    measured = seeded(export.samples, _MEASURED)
    # Some samples with notes always show, since they are where surprises lie.
    noted = seeded([sample for sample in export.samples if sample.notes], _NOTED_PICTURES)
    shown_stems = {sample.stem for sample in noted + seeded(measured, _PICTURES - len(noted))}
    if view:
        samples = _pictures_section(view, tree, shown_stems, measured)
    else:
        samples = _arrays_section(export, shown_stems, measured)
    has_classes = CLASSES_TABLE in manifest.outputs
    settings = {key: value for key, value in manifest.settings.items() if value and key != "steps"}
    page = _macros().page(
        title=title,
        summary=manifest.summary,
        total=counted(manifest.summary[manifest.stage], export.noun),
        kind=export,
        samples=samples,
        classes=list(read_table(export.folder / CLASSES_TABLE)) if has_classes else [],
        left_out={name: _reasons(export.folder / f"{name}.tsv") for name in ("rejects", "ignored")},
        steps=step_lines(view.recipe) if view and view.recipe else [_provided_recipe(export)],
        settings=[(key, flow_yaml(value)) for key, value in settings.items()],
        versions={"tensormill": manifest.tensormill, **manifest.versions},
    )
    save_report(export, checks, str(page))


def update_report(request: UpdateReportRequest) -> None:
    with work_folder(request.out, request.fingerprint):
        save_report(Export(request.export), request.checks)


def save_report(export: Export, checks: ReportedChecks | None, page: str | None = None) -> None:
    """Write `page`, or else rewrite the existing one, with the checks that there are now.

    Parity and score jobs end after the export's, so each rewrites that section.
    """
    path = export.folder / REPORT
    result = OwnedFolder(export.folder, export.manifest.stage)
    result.make_private()
    lock = result.private / "report.lock"
    lock.touch(FILE_MODE)
    with locked(lock):
        if page is None and not (path.exists() and result.owns(REPORT)):
            return
        section = _checks_section(export, checks)
        page = page or path.read_text(encoding="utf-8")
        with result.scratch("report") as scratch:
            with atomic_text(scratch / REPORT, durable=False) as file:
                file.write(_CHECKS_SECTION.sub(lambda _: section, page, count=1))
            result.put(scratch / REPORT, ANY_CONTENT)
        scores = checks.scores if checks else []
        write_json(export.folder / REPORTED_SCORES, {"scores": scores}, durable=False)


def score_page(name: str, score: dict[str, Any], worst: Sequence[Any]) -> str:
    from tensormill.reports.scores import ShownScore, summary_tables  # as in `_checks_section`

    scores = [ShownScore(name, score, worst, is_own_page=True)]
    settings = list(score["settings"].items())
    if "device" in score:
        settings.append(("device", score["device"]))
    return str(_macros().score_page(name, summary_tables(scores), scores, settings))


def _macros() -> Any:
    return macros_beside(__file__)


def _checks_section(export: Export, checks: ReportedChecks | None) -> str:
    """With the parity record and the scores that are about these very tensors."""
    if not checks:
        return str(_macros().checks(parity=None, tables=[], scores=[]))
    results = Path(checks.results)
    dataset, recipe = export.folder.parts[-2:]
    parity = _record_about(export, results / "parity" / dataset / recipe / PARITY)
    if not checks.scores:
        return str(_macros().checks(parity=parity, tables=[], scores=[]))

    # It imports every task, which an export with no scores should not wait for.
    from tensormill.reports.scores import ShownScore, summary_tables

    scores = []
    for name in sorted(checks.scores):
        folder = results / "scores" / name
        record = _record_about(export, folder / SCORE)
        if record and (folder / MANIFEST).exists():
            worst = _read_if_whole(folder / WORST).get("worst", [])
            scores.append(ShownScore(name, record, worst, is_own_page=False))
    return str(_macros().checks(parity=parity, tables=summary_tables(scores), scores=scores))


def _record_about(export: Export, path: Path) -> dict[str, Any] | None:
    record = _read_if_whole(path)
    if not record or record.get("export") == export.identity:
        return record or None
    with suppress(UserError, OSError):
        is_of_version_1 = Manifest.read(path.parent).format_version == 1
        if is_of_version_1 and record.get("export") == export.in_version_1.identity:
            return record
    return None


def _read_if_whole(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):  # its job may be rewriting it
        return dict(read_json(path))
    return {}


def _reasons(table: Path) -> list[tuple[str, str]]:
    return [(row["source"], row["reason"]) for row in read_table(table)]


def _provided_recipe(export: Export) -> str:
    provider, recipe = next(iter(export.provided.items()))
    keys = {key: value for key, value in recipe.items() if key != "picture"}
    return f"{provider}: {flow_yaml(keys)}"


def _arrays_section(export: Export, shown_stems: set[str], measured: list[Sample]) -> Any:
    rows = []
    for index, original in enumerate(export.originals):
        for row in original.rows:
            sample = export.samples[row]
            if sample.stem in shown_stems:
                rows.append((sample, export.words(index), _first_values(export, sample)))
    return _macros().arrays(rows, len(measured), _input_statistics(export, measured))


def _first_values(export: Export, sample: Sample) -> list[str]:
    lines = []
    for name, tensor in export.tensors(sample).items():
        values = [f"{value:.6g}" for value in tensor.ravel()[:_VALUES_SHOWN].tolist()]
        if tensor.size > _VALUES_SHOWN:
            values.append("...")
        lines.append(f"{name} {'x'.join(map(str, tensor.shape))}: {' '.join(values)}")
    return lines


def _input_statistics(export: Export, samples: list[Sample]) -> list[tuple[Any, ...]]:
    """Name, least, greatest and mean."""
    figures: dict[str, list[Any]] = {name: [] for name in export.dtypes}
    for sample in samples:
        for name, tensor in export.tensors(sample).items():
            figures[name].append((tensor.min(), tensor.max(), tensor.sum(dtype=float), tensor.size))
    rows = []
    for name, of_samples in figures.items():
        lowest, highest, totals, sizes = np.array(of_samples).T
        rows.append((name, lowest.min(), highest.max(), totals.sum() / sizes.sum()))
    return rows


def _pictures_section(
    view: PixelView, tree: SourceTree, shown_stems: set[str], measured: list[Sample]
) -> Any:
    """Each with the original as a viewer shows it, and the .bin file turned back into pixels."""
    figures = []
    for sample in view.export.samples:
        if sample.stem in shown_stems:
            tensor = Image.fromarray(tensor_pixels(view, sample))
            figures.append((sample, _original(tree, sample), data_url(tensor, _THUMBNAIL_SIDE)))
    return _macros().pictures(figures, len(measured), _channel_statistics(view, measured))


def _original(tree: SourceTree, sample: Sample) -> str | None:
    tree, names = files_of(tree, sample.source)
    try:
        with tree.open(names[0]) as file:
            return data_url(decode(file, DEFAULT_MAX_PIXELS, exif=True).image, _THUMBNAIL_SIDE)
    except (IndexError, OSError, UnusableImageError):
        return None


def _channel_statistics(view: PixelView, samples: list[Sample]) -> list[tuple[Any, ...]]:
    """Name, least, greatest, mean and standard deviation."""
    parts = []
    for sample in samples:
        planes = view.channels_last(sample).transpose(2, 0, 1)
        values = planes.reshape(len(planes), -1)
        count = np.full(len(values), values.shape[1])
        wide = values.astype(np.float64)
        parts.append(
            [values.min(1), values.max(1), wide.sum(1), [row @ row for row in wide], count]
        )
    lowest, highest, total, squares, counts = np.array(parts).transpose(1, 0, 2)
    mean = total.sum(0) / counts.sum(0)
    std = np.sqrt(np.maximum(squares.sum(0) / counts.sum(0) - mean**2, 0))
    names = ["grey"] if view.kind.color == "grey" else view.kind.color.upper()
    return list(zip(names, lowest.min(0), highest.max(0), mean, std, strict=True))
