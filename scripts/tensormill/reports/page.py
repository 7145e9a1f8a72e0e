"""The report.html of an export and of a score, from the template beside this module."""

import html
import re
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from PIL import Image

from tensormill.core.atomic import FILE_MODE, atomic_text
from tensormill.core.locks import locked
from tensormill.core.manifest import MANIFEST, REPORT
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import counted, printable
from tensormill.core.records import read_json, write_json
from tensormill.core.tables import read_table
from tensormill.core.upgrade import ANY_CONTENT
from tensormill.exports.result import Sample, seeded
from tensormill.image_io.decode import decode
from tensormill.image_io.limits import DEFAULT_MAX_PIXELS, UnusableImageError
from tensormill.recipes.steps import flow_yaml, step_lines
from tensormill.reports.drawing import data_url, tensor_pixels
from tensormill.scoring.catalog import heading, main_measures, shown
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.image_export import ImageExport
from tensormill.scoring.proofs import PARITY, REPORTED_SCORES, SCORE, WORST, Proofs
from tensormill.sources.tree import SourceTree

_PICTURES, _NOTED_PICTURES, _MEASURED = 16, 4, 64
_THUMBNAIL, _VALUES_SHOWN = 200, 12
_PROOFS_SECTION = re.compile(r'(?s)<section id="proofs">.*?</section>')


def write_report(
    export: ScoredExport, tree: SourceTree, title: str, proofs: Proofs | None = None
) -> None:
    manifest, measured = export.manifest, seeded(export.samples, _MEASURED)
    # Some samples with notes always show, since they are where surprises lie.
    noted = seeded([one for one in export.samples if one.notes], _NOTED_PICTURES)
    drawn = {one.stem for one in (*noted, *seeded(measured, _PICTURES - len(noted)))}
    labelled = "classes.tsv" in manifest.outputs
    page = _macros().page(
        title=title,
        summary=manifest.summary,
        total=counted(manifest.summary[manifest.stage], export.noun),
        kind=export,
        samples=_samples_section(export, tree, drawn, measured),
        classes=list(read_table(export.folder / "classes.tsv")) if labelled else [],
        left_out={
            name: [(r["source"], r["reason"]) for r in read_table(export.folder / f"{name}.tsv")]
            for name in ("rejects", "ignored")
        },
        steps=_step_lines(export),
        settings=[(k, flow_yaml(v)) for k, v in manifest.settings.items() if v and k != "steps"],
        versions={"tensormill": manifest.tensormill, **manifest.versions},
    )
    save_report(export, proofs, str(page))


def save_report(export: ScoredExport, proofs: Proofs | None, page: str | None = None) -> None:
    """Write `page`, or else rewrite the existing one, with the proofs that there are now.

    Parity and score jobs end after the export's, so each rewrites that section.
    """
    path, result = export.folder / REPORT, OwnedFolder(export.folder, export.manifest.stage)
    result.make_private()
    (lock := result.private / "report.lock").touch(FILE_MODE)
    with locked(lock):
        if page is None and not (path.exists() and result.owns(REPORT)):
            return
        section = str(_macros().proofs(*(_proofs(export, proofs) if proofs else (None, {}, {}))))
        page = page or path.read_text(encoding="utf-8")
        with result.scratch("report") as scratch:
            with atomic_text(scratch / REPORT, durable=False) as file:
                file.write(_PROOFS_SECTION.sub(lambda _: section, page, count=1))
            result.put(scratch / REPORT, ANY_CONTENT)
        scores = proofs.scores if proofs else []
        write_json(export.folder / REPORTED_SCORES, {"scores": scores}, durable=False)


def score_page(name: str, score: dict[str, Any], worst: list[Any]) -> str:
    return str(_macros().score_page(name, score, worst))


@cache
def _macros() -> Any:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, finalize=_as_markup)
    environment.filters |= {
        "commas": "{:,}".format,
        "counted": counted,
        "percent": lambda share: None if share is None else f"{share:.2%}",
    }
    environment.globals |= {"heading": heading, "main_measures": main_measures, "shown": shown}
    source = Path(__file__).with_suffix(".j2").read_text(encoding="utf-8")
    return environment.from_string(re.sub(r"\n+ +", "", source)).module


def _as_markup(value: object) -> Markup:
    """Every value in the template goes through this. A name's control characters are spelled."""
    if isinstance(value, Markup):
        return value
    text = f"{value:.6g}" if isinstance(value, float) else "" if value is None else str(value)
    # Jinja spells quotes differently, which would change reports that are already published.
    return Markup(html.escape(printable(text)))


def _proofs(export: ScoredExport, proofs: Proofs) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The parity record, scores and their pictures that are about these very tensors."""

    def about_export(path: Path) -> Any:
        with suppress(OSError, ValueError):  # its job may be rewriting it
            if (record := read_json(path)).get("export") == export.identity:
                return record
        return None

    results = Path(proofs.results)
    folders = (results / "scores" / name for name in sorted(proofs.scores))
    finished = [folder for folder in folders if (folder / MANIFEST).exists()]
    scores = {one.name: score for one in finished if (score := about_export(one / SCORE))}
    worst = {}
    for name in scores:
        with suppress(OSError, ValueError):
            worst[name] = read_json(results / "scores" / name / WORST)["worst"]
    parity = about_export(results.joinpath("parity", *export.folder.parts[-2:], PARITY))
    return parity, scores, worst


def _step_lines(export: ScoredExport) -> list[str]:
    if isinstance(export, ImageExport) and export.recipe:
        return step_lines(export.recipe)
    name, recipe = next(iter(export.provided.items()))
    return [f"{name}: {flow_yaml({key: recipe[key] for key in recipe if key != 'picture'})}"]


def _samples_section(
    export: ScoredExport, tree: SourceTree, shown_stems: set[str], measured: list[Sample]
) -> Any:
    if isinstance(export, ImageExport):
        figures = [_figure(export, tree, one) for one in export.samples if one.stem in shown_stems]
        return _macros().pictures(figures, len(measured), _channel_statistics(export, measured))
    rows = [
        (sample, export.words(place), _first_values(export, sample))
        for place, original in enumerate(export.originals)
        for sample in map(export.samples.__getitem__, original.rows)
        if sample.stem in shown_stems
    ]
    return _macros().arrays(rows, len(measured), _input_statistics(export, measured))


def _first_values(export: ScoredExport, sample: Sample) -> list[str]:
    return [
        f"{name} {'x'.join(map(str, one.shape))}: "
        + " ".join(f"{value:.6g}" for value in one.ravel()[:_VALUES_SHOWN].tolist())
        + " ..." * (one.size > _VALUES_SHOWN)
        for name, one in export.tensors(sample).items()
    ]


def _input_statistics(export: ScoredExport, samples: list[Sample]) -> list[tuple[Any, ...]]:
    """Name, least, greatest and mean."""
    figures = np.array(
        [
            [(one.min(), one.max(), one.sum(dtype=float), one.size) for one in tensors.values()]
            for tensors in map(export.tensors, samples)
        ]
    )
    return [
        (name, lowest.min(), highest.max(), total.sum() / size.sum())
        for name, (lowest, highest, total, size) in zip(
            export.dtypes, figures.transpose(1, 2, 0), strict=True
        )
    ]


def _figure(
    export: ImageExport, tree: SourceTree, sample: Sample
) -> tuple[Sample, str | None, str]:
    """With the original as a viewer shows it, and the .bin file turned back into pixels."""
    tensor = Image.fromarray(tensor_pixels(export, sample))
    try:
        with tree.open(sample.source) as file:
            original = data_url(decode(file, DEFAULT_MAX_PIXELS, exif=True).image, _THUMBNAIL)
    except (OSError, UnusableImageError):
        original = None
    return sample, original, data_url(tensor, _THUMBNAIL)


def _channel_statistics(export: ImageExport, samples: list[Sample]) -> list[tuple[Any, ...]]:
    """Name, least, greatest, mean and standard deviation."""
    parts = []
    for sample in samples:
        planes = export.channels_last(sample).transpose(2, 0, 1)
        values = planes.reshape(len(planes), -1)
        count = np.full(len(values), values.shape[1])
        wide = values.astype(np.float64)
        parts.append(
            [values.min(1), values.max(1), wide.sum(1), [row @ row for row in wide], count]
        )
    lowest, highest, total, squares, counts = np.array(parts).transpose(1, 0, 2)
    mean = total.sum(0) / counts.sum(0)
    std = np.sqrt(np.maximum(squares.sum(0) / counts.sum(0) - mean**2, 0))
    names = ["grey"] if export.kind.color == "grey" else export.kind.color.upper()
    return list(zip(names, lowest.min(0), highest.max(0), mean, std, strict=True))
