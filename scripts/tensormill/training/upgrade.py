"""Keeping the runs of earlier releases current. A run's own files are never changed for this."""

import os
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from tensormill.core.digests import file_digest, value_digest
from tensormill.core.disk import is_blank
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.records import read_json, write_json
from tensormill.core.upgrade import VERDICT_VIEWS, VERDICTS, in_version_1, is_same_verdict
from tensormill.core.verify import files_in
from tensormill.training.code import Digests, is_source_or_settings
from tensormill.training.inputs import TrainingInput
from tensormill.training.runs import OUT, OUTPUT_LOG, TrainingRun, run_folders

_UNREADABLE = (UserError, OSError, ValueError, LookupError, TypeError, AttributeError)
_EDITED = ""  # in place of a digest
_START_SECONDS = 2.0  # a run's start is recorded in whole seconds, and just before its command's
_COPY_SECONDS = 0.25  # a copy of a small project dates all its files within this


def is_from_earlier_release(run: TrainingRun) -> bool:
    return "named" not in run.inputs


def named_files_of(run: TrainingRun, now: Digests) -> dict[str, str]:
    """Such a run has no record of the files that its command names, so it gets one now.

    They are taken to be as the run had them, unless their dates show an edit since.
    """
    settings = {key: run.settings.get(key) for key in ("command", "cwd", "env")}
    record = run.folder.parent / PRIVATE / f"named-{value_digest(settings)[:16]}.json"
    with suppress(*_UNREADABLE):
        return dict(read_json(record))
    digests = {name: _EDITED if _is_edited_since(run, name) else now[name] for name in now}
    with suppress(OSError):  # `status` also works in a project that cannot be written
        write_json(record, digests)
    return digests


def _is_edited_since(run: TrainingRun, name: str) -> bool:
    with suppress(*_UNREADABLE):
        end = datetime.fromisoformat(run.started).timestamp() + run.seconds["command"]
        has_own_dates = os.path.getmtime(run.folder / OUTPUT_LOG) < end + _START_SECONDS
        is_newer = os.path.getmtime(name) > os.path.getmtime(run.folder / MANIFEST) + _COPY_SECONDS
        return has_own_dates and is_newer and is_source_or_settings(name)
    return False


def files_lost_before_sealing(run: TrainingRun) -> list[str]:
    """Such a run was called a success before it was flushed, and has no digests to check yet."""
    if not is_from_earlier_release(run):
        return []
    names = sorted(f"{OUT}/{name}" for name in files_in(run.folder / OUT))
    return [name for name in names if (run.folder / name).is_file() and is_blank(run.folder / name)]


def remember_verdict(home: Path, given: TrainingInput) -> None:
    """Keep a score or a parity check that a run was given, before an upgrade restates it."""
    name = _verdict_in(Path(given.folder))
    if not name:
        return
    with suppress(*_UNREADABLE):
        folder, used = given.used_files()
        digest = value_digest(used)
        record = _verdict_record(home, digest)
        if record.exists() or not any(_was_given(run, digest) for run in run_folders(home)):
            return
        if name in used and file_digest(folder / name) == used[name]:
            write_json(record, {"files": used, "score": read_json(folder / name)})


def is_only_restated(run: TrainingRun, given: TrainingInput, digest_then: str) -> bool:
    """Whether the result `given` still is what it was when `run` recorded that digest."""
    home = run.folder.parent
    with suppress(*_UNREADABLE):
        format_then = Manifest.read(run.folder).format_version
        if given.kind != "result":
            return False
        name = _verdict_in(Path(given.folder))
        if not name:
            return format_then == 1 and _digest_in_version_1(home, given) == digest_then
        then = read_json(_verdict_record(home, digest_then))
        folder, used = given.used_files()
        others = then["files"].keys() - VERDICT_VIEWS
        if all(used.get(other) == then["files"][other] for other in others):
            return is_same_verdict(then["score"], read_json(folder / name), format_then)
    return False


def _verdict_in(folder: Path) -> str | None:
    return next((name for name in VERDICTS.values() if (folder / name).exists()), None)


def _digest_in_version_1(home: Path, given: TrainingInput) -> str:
    """It takes reading an export's tensors, so the answer is kept."""
    folder, used = given.used_files()
    record = home / PRIVATE / f"version-1-{value_digest(used)[:16]}.json"
    with suppress(*_UNREADABLE):
        return str(read_json(record)["sha256"])
    manifest = replace(Manifest.read(folder), outputs=used)
    digest = value_digest(in_version_1(folder, manifest).outputs)
    with suppress(OSError):  # as in `named_files_of`
        write_json(record, {"sha256": digest})
    return digest


def _was_given(folder: Path, digest: str) -> bool:
    with suppress(*_UNREADABLE):
        run = TrainingRun.read(folder)
        data = run.inputs["data"] or {}
        digests = [data.get("sha256"), *run.inputs["results"].values()]
        return digest in digests
    return False


def _verdict_record(home: Path, digest: str) -> Path:
    return home / PRIVATE / f"score-{digest[:16]}.json"
