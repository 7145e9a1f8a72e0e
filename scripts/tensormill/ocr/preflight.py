"""One preflight: run the checks in order, leave the result, and give the verdict."""

import os
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tensormill.core.atomic import FOLDER_MODE, atomic_text
from tensormill.core.console import say
from tensormill.core.cores import usable_cores
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import OwnedFolder, discard
from tensormill.core.records import write_json
from tensormill.core.tables import write_table
from tensormill.core.verify import files_in
from tensormill.ocr.config import OtherConfigError, PaddleConfig, load_config
from tensormill.ocr.context import (
    Findings,
    Locator,
    PreflightContext,
    PreflightSettings,
    absolute,
    outside_of,
    without_secrets,
)
from tensormill.ocr.data.check import DataCheck
from tensormill.ocr.data.scan import COLUMNS
from tensormill.ocr.document import Document, lookup, texts
from tensormill.ocr.model.check import ModelCheck, PaddlePython, check_model, unchecked
from tensormill.ocr.repairs import write_fixed
from tensormill.ocr.report import PreflightReport, give_verdict, summary_text
from tensormill.ocr.requests import PreflightRequest
from tensormill.ocr.result import (
    FIXED,
    FIXED_CONFIG,
    LINES,
    OUTSIDE,
    OUTSIDE_STATE,
    REPORT_JSON,
    SUMMARY,
    list_outside,
    outside_state,
)
from tensormill.ocr.shapes import check_sizes, mend_unpooled_svtr
from tensormill.ocr.splits import SPLITS, dataset_class
from tensormill.ocr.transforms import mend_keys, why_not_followed
from tensormill.ocr.weights.inspection import inspect_weights
from tensormill.ocr.weights.loading import report_loading
from tensormill.sources.location import local_path
from tensormill.sources.staged import data_root

_ENDED_EARLY = "the config could not be used"


@dataclass
class _PreflightRun:
    report: PreflightReport
    locator: Locator
    image_digests: dict[str, str] = field(default_factory=dict)  # of each split's images, in order
    versions: dict[str, str] = field(default_factory=dict)
    code_files: list[str] = field(default_factory=list)  # that the model check has run
    started_ns: int = field(default_factory=time.time_ns)


def _this_python() -> Path:
    return Path(sys.executable)


def preflight(request: PreflightRequest, paddle_python: PaddlePython = _this_python) -> None:
    """Raise a UserError if training would fail or learn nothing. Only the manifest is then lost.

    A caller that does not run in the request's env must say where the Paddle env is.
    """
    settings = _settings_of(request)
    result = OwnedFolder(absolute(request.out), "ocr")
    result.require_apart([settings.config])
    result.require_free([MANIFEST, REPORT_JSON, SUMMARY])  # before the long part
    with result.scratch() as scratch:
        built = scratch / "result"
        built.mkdir(FOLDER_MODE)
        checked = _run_checks(settings, built, result.path, _cores(request), paddle_python)
        _write_result(checked, settings, built, result.path, request.fingerprint)
        replaces_another = REPORT_JSON in result.files
        result.install(built, checked.locator.found)
    if replaces_another:
        say(f"{request.out} holds an earlier preflight, which this one replaces.")
    give_verdict(checked.report, request.out)


def _cores(request: PreflightRequest) -> int:
    if request.cores:
        return request.cores
    threads = int(os.environ["OMP_NUM_THREADS"])  # Snakemake sets it to the job's threads
    return min(threads, usable_cores())


def _settings_of(request: PreflightRequest) -> PreflightSettings:
    root = request.source
    checkout = request.checkout
    if request.are_staged:
        root = data_root(root, request.inside)
        if checkout:
            checkout = data_root(checkout, request.checkout_inside)
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Name the one where the config's paths start.")
    pretrained_dict = None
    if request.pretrained_dict:
        pretrained_dict = _path_from(root, request.pretrained_dict)
    return PreflightSettings(
        root=absolute(root),
        config=_path_from(root, request.config),
        overrides=request.overrides,
        ranks=request.ranks,
        steps=request.steps,
        check_model=request.check_model,
        checkout=absolute(checkout) if checkout else None,
        python=_interpreter(request.python) if request.python else None,
        strict=request.strict,
        pretrained_dict=pretrained_dict,
        label_encoding=request.label_encoding,
    )


def _path_from(root: Path, typed: str) -> Path:
    path = root / os.path.expanduser(typed)
    if not os.path.lexists(path):
        path = root / typed.replace("\\", "/")
    return absolute(path)


def _interpreter(typed: str) -> Path:
    """A link stays a link, since that is how Python finds its venv."""
    path = local_path(typed).absolute()
    if path.is_dir():
        path = path / "bin" / "python"
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise UserError(
            f"python: there is no program at {path}. In the env that you train in, `which python` "
            "prints its path."
        )
    return path


def _run_checks(
    settings: PreflightSettings, built: Path, out: Path, cores: int, paddle_python: PaddlePython
) -> _PreflightRun:
    """Fill `built`. Its parent is scratch space. What is wrong goes into the report."""
    findings = Findings()
    locator = Locator(settings.root, settings.checkout, findings)
    report = PreflightReport(config={"file": locator.shown(locator.note(settings.config))})
    checked = _PreflightRun(report, locator)
    write_table(built / LINES, COLUMNS, ())
    with findings.catching("config"):
        config = _load(settings, findings)
        if config:
            context = PreflightContext(
                settings=settings,
                document=config.document,
                locator=locator,
                findings=findings,
                built=built,
                out=out,
                cores=cores,
            )
            _check(config, context, paddle_python, checked)
    if not report.model:
        findings.skip("data", _ENDED_EARLY)
        findings.skip("weights", _ENDED_EARLY)
        report.model = unchecked(_ENDED_EARLY, findings).report
    report.conclude(findings, settings.strict)
    if not (built / FIXED / FIXED_CONFIG).exists():
        discard(built / FIXED)
        report.forget_repairs()
    return checked


def _load(settings: PreflightSettings, findings: Findings) -> PaddleConfig | None:
    try:
        return load_config(settings.config, settings.overrides, findings)
    except OtherConfigError as error:
        findings.cannot_check("config", error.message)
        findings.skip("config", "it is not one for tools/train.py")
        return None


def _check(
    config: PaddleConfig,
    context: PreflightContext,
    paddle_python: PaddlePython,
    checked: _PreflightRun,
) -> None:
    report = checked.report
    context.fixed.now.mkdir()
    for key in ("model_type", "algorithm"):
        report.config[key] = str(lookup(config.document, "Architecture", key) or "")
    not_followed = check_transforms(config.document, context.findings)
    data = DataCheck(context)
    weights = inspect_weights(context, data.dictionaries)
    model = check_model(context, data, weights, paddle_python)
    for split, reason in not_followed.items():
        if split not in model.transformed:
            context.findings.skip("config", reason)

    data.use_time_steps(model.time_steps)
    data_report = data.report()
    report.data = data_report.splits
    report.batches = data_report.batches
    report.dictionary = data_report.dictionary
    report.model = model.report
    report.weights = report_loading(weights, model.fits, model.readings, context)
    write_fixed(config, data, weights, context)

    for split, tally in data.scan.tallies.items():
        checked.image_digests[split] = tally.images.hexdigest()
    context.locator.watched += data.scan.outside + data.database_paths()
    if model.report["checked"]:
        checked.code_files = _code_files(model, context.settings)
        if context.settings.checkout:  # its code may open any file that the config names
            context.locator.watched += _files_named_in(config.document, context.settings.root)
    if model.paddle_version:
        checked.versions["paddle"] = model.paddle_version


def _code_files(model: ModelCheck, settings: PreflightSettings) -> list[str]:
    """The programs and modules of the model check that no fingerprint covers."""
    if settings.python:
        paths = [str(settings.python), *model.module_files]
    else:  # a rule's job runs in the Paddle env, whose file pins its packages
        paths = outside_of(Path(sys.prefix), model.module_files)
    return outside_of(settings.checkout, paths) if settings.checkout else paths


def _files_named_in(document: Document, root: Path) -> list[str]:
    paths = [os.path.join(root, text) for _, text in texts(document)]
    return [path for path in paths if os.path.isfile(path)]


def check_transforms(document: Document, findings: Findings) -> dict[str, str]:
    """Mend what can be. Return why a split's transforms could not be followed, where that is so."""
    mend_unpooled_svtr(document, findings)
    not_followed = {}
    for split in SPLITS:
        with findings.catching("config"):
            if not document[split] or not dataset_class(document, split):
                continue
            reason = why_not_followed(document, split)
            if reason:
                not_followed[split] = reason
            with findings.catching("config"):
                mend_keys(document, split, findings)
            check_sizes(document, split, findings)
    return not_followed


def _write_result(
    checked: _PreflightRun,
    settings: PreflightSettings,
    built: Path,
    out: Path,
    fingerprint: str | None,
) -> None:
    report = checked.report
    inputs: dict[str, Any] = {"files": checked.locator.digests(), "images": checked.image_digests}
    named = [str(path) for path in checked.locator.found if not path.is_dir()]
    data_files = _to_watch(named + checked.locator.watched, settings.root, out)
    code_files = _to_watch(checked.code_files, settings.root, out)
    if fingerprint and (data_files or code_files):
        list_outside(built / OUTSIDE, data_files, code_files)
        inputs[OUTSIDE_STATE] = outside_state(built / OUTSIDE, checked.started_ns)
    with atomic_text(built / SUMMARY) as file:
        file.write(summary_text(report))
    report.files = sorted(files_in(built))
    write_json(built / REPORT_JSON, asdict(report))
    if not report.passed:
        return
    Manifest(
        stage="ocr",
        fingerprint=fingerprint,
        settings=_recorded(settings),
        versions={"numpy": np.__version__, "opencv": cv2.__version__, **checked.versions},
        summary={
            "verdict": report.verdict,
            "not_checked": [asdict(gap) for gap in report.not_checked],
            "warnings": len(report.warnings),
            "repairs": len(report.repairs),
        },
        inputs=inputs,
        outputs={name: file_digest(built / name) for name in sorted(files_in(built))},
    ).write(built)


def _to_watch(paths: list[str], source: Path, out: Path) -> list[str]:
    own = os.path.join(out, "")  # this run is about to write those again
    outside = dict.fromkeys(outside_of(source, paths))
    return [path for path in outside if not os.path.normpath(path).startswith(own)]


def _recorded(settings: PreflightSettings) -> dict[str, Any]:
    record = asdict(settings)
    for key, value in record.items():
        if isinstance(value, Path):
            record[key] = str(value)
    record["overrides"] = []
    if settings.overrides:
        for word in settings.overrides[-1]:  # PaddleOCR takes only the last -o
            key, _, value = word.partition("=")
            record["overrides"].append(f"{key}={without_secrets(value)}")
    return record
