"""One preflight: run the checks, leave the result, and give the verdict."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from tensormill.core.atomic import FOLDER_MODE, atomic_text
from tensormill.core.console import say, to_log, to_terminal
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import OwnedFolder, discard
from tensormill.core.phrases import counted, printable
from tensormill.core.records import write_json, write_records
from tensormill.core.verify import files_in
from tensormill.ocr import outside
from tensormill.ocr.checks import Checked, run_checks
from tensormill.ocr.model.check import Runner
from tensormill.ocr.paths import without_secrets
from tensormill.ocr.settings import (
    FIXED,
    FIXED_CONFIG,
    OUTSIDE,
    REPORT_JSON,
    SUMMARY,
    Settings,
    absolute,
)
from tensormill.ocr.summary import fact_lines, listed, messages

_MOST_ON_TERMINAL = 12


def preflight(
    settings: Settings, out: Path, runner: Runner, fingerprint: str | None = None
) -> None:
    """Raise a UserError if training would fail or learn nothing. Only the manifest is then lost."""
    result = OwnedFolder(absolute(out), "ocr")
    result.require_apart([settings.config])
    result.require_free([MANIFEST, REPORT_JSON, SUMMARY])  # before the long part
    with result.scratch() as scratch:
        (built := scratch / "result").mkdir(FOLDER_MODE)
        checked = run_checks(settings, runner, built, result.path)
        _write_result(checked, settings, built, fingerprint)
        was_there = REPORT_JSON in result.files
        result.install(built, checked.locator.found)
    if was_there:
        say(f"{out} holds an earlier preflight, which this one replaces.")
    _give_verdict(checked.report, out)


def _write_result(
    checked: Checked, settings: Settings, built: Path, fingerprint: str | None
) -> None:
    report, locator = checked.report, checked.locator
    if not (built / FIXED / FIXED_CONFIG).exists():  # the checks ended early
        discard(built / FIXED)
        report["repairs"] = []
        for one in report["errors"] + report["warnings"]:
            one["repaired"] = False
    inputs: dict[str, Any] = {"files": locator.digests(), "images": checked.image_digests}
    read = [*(str(path) for path in locator.found if not path.is_dir()), *checked.also_read]
    inside = os.path.join(settings.root, "")
    if fingerprint and (others := [p for p in read if not p.startswith(inside) or "/../" in p]):
        write_records(built / OUTSIDE, ({"path": path} for path in others))
        inputs[outside.STATE] = outside.state_of(built / OUTSIDE)
    with atomic_text(built / SUMMARY) as file:
        lines = [report["verdict"], *_body(report, None)]
        lines += listed("errors:", messages(report["errors"]))
        file.writelines(printable(line) + "\n" for line in lines)
    write_json(built / REPORT_JSON, report | {"files": sorted(files_in(built))})
    if report["passed"]:
        Manifest(
            stage="ocr",
            fingerprint=fingerprint,
            settings=_recorded(settings),
            versions={"numpy": np.__version__, "opencv": cv2.__version__, **checked.versions},
            summary={
                **{key: report[key] for key in ("verdict", "not_checked")},
                **{key: len(report[key]) for key in ("warnings", "repairs")},
            },
            inputs=inputs,
            outputs={
                name: file_digest(built / name) for name in sorted(files_in(built) - {MANIFEST})
            },
        ).write(built)


def _recorded(settings: Settings) -> dict[str, Any]:
    record = {k: str(v) if isinstance(v, Path) else v for k, v in asdict(settings).items()}
    pairs = (word.partition("=") for group in settings.overrides[-1:] for word in group)
    record["overrides"] = [f"{key}={without_secrets(value)}" for key, _, value in pairs]
    return record


def _body(report: dict[str, Any], most: int | None) -> list[str]:
    return [
        *fact_lines(report),
        *listed("warnings:", messages(report["warnings"]), most),
        *listed("repairs in fixed/:", report["repairs"], most),
    ]


def _give_verdict(report: dict[str, Any], out: Path) -> None:
    to_terminal(f"Preflight in {out}", *_body(report, _MOST_ON_TERMINAL))
    to_log(*_body(report, None))
    fixed = out / FIXED / FIXED_CONFIG
    if report["passed"]:
        warnings = f", with {counted(len(report['warnings']), 'warning')}" * bool(
            report["warnings"]
        )
        say(
            f"{report['verdict']}{warnings}."
            + f" For the repairs, train with {fixed}." * bool(report["repairs"])
        )
        return
    remedy = f"See {out / REPORT_JSON}."
    if all(one["repaired"] for one in report["errors"]):
        remedy = f"{fixed} has the repairs."
    cause = "training would stop, or would not learn as meant"
    if report["verdict"] != "FAILED":
        cause = "it could not check all that it was asked to"
    raise UserError(
        f"the preflight {report['verdict']}: {cause}. {remedy}", messages(report["errors"])
    )
