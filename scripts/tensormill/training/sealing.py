"""Counting a run's files, and the manifests that mark it complete and current."""

import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import new_files
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.core.verify import files_in
from tensormill.training.runs import COLLECTED, OUT, OUTPUT_LOG, RECORD, Run, timing

SUMMARY = "summary.json"
_READERS = 4


def count_files(run: Run) -> list[str]:
    """Record the counts, and return the files' paths inside the run."""
    found = []
    for part in (OUT, COLLECTED):
        names = {f"{part}/{name}" for name in files_in(run.folder / part)}
        files = sorted(name for name in names if (run.folder / name).is_file())
        if odd := sorted(names.difference(files)):
            say(f"Left out of the record, as broken links or not files: {examples(odd)}")
        run.files[part] = len(files)
        run.bytes[part] = sum((run.folder / name).stat().st_size for name in files)
        found += files
    return found


def seal(run: Run) -> None:
    """Write the manifest of a run whose command has succeeded."""
    names = [*count_files(run), OUTPUT_LOG]
    progress = Progress(f"Digesting {run.folder}", "files", len(names))
    outputs = {}
    with timing(run.seconds, "digest"), ThreadPoolExecutor(_READERS) as pool:
        digests = pool.map(file_digest, (run.folder / name for name in names))
        for name, digest in zip(names, digests, strict=True):
            outputs[name] = digest
            progress.advance()
    run.write()
    Manifest(
        stage="train",
        fingerprint=None,
        settings=run.settings,
        versions={"python": platform.python_version()},
        summary=run.summary(),
        inputs=run.inputs,
        outputs=outputs | {RECORD: file_digest(run.folder / RECORD)},
    ).write(run.folder)


def make_current(run: Run, fingerprint: str) -> None:
    """Point the training's own manifest at `run`. Pruning its checkpoints is the user's right."""
    home, manifest = run.folder.parent, Manifest.read(run.folder)
    present = files_in(run.folder)
    if gone := sorted(manifest.outputs.keys() - present):
        say(f"{run.folder} has lost {counted(len(gone), 'file')} since: {examples(gone)}")
    listed = {**manifest.outputs, MANIFEST: file_digest(run.folder / MANIFEST)}
    outputs = {f"{run.folder.name}/{name}": listed[name] for name in listed if name in present}
    with new_files(home, "train") as built:
        write_json(built / SUMMARY, run.summary())
        replace(
            manifest,
            fingerprint=fingerprint,
            summary={"current_run": run.folder.name},
            outputs=outputs | {SUMMARY: file_digest(built / SUMMARY)},
        ).write(built)


def current_run(home: Path) -> Run:
    return Run.read(home / Manifest.read(home).summary["current_run"])
