"""The manifests that mark a run complete and current, and whether its files still match them."""

import platform
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import flush_tree
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, Manifest
from tensormill.core.ownership import new_files
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress
from tensormill.core.records import write_json
from tensormill.core.verify import files_in
from tensormill.training.code import DigestCache
from tensormill.training.leaks import read_withheld, write_withheld
from tensormill.training.runs import COLLECTED, OUT, OUTPUT_LOG, RECORD, RUNS, TrainingRun, timing

SUMMARY = "summary.json"
_READERS = 4


def count_files(run: TrainingRun) -> list[str]:
    """Record the counts, and return the files' paths inside the run."""
    found = []
    for part in (OUT, COLLECTED):
        names = {f"{part}/{name}" for name in files_in(run.folder / part)}
        files = sorted(name for name in names if (run.folder / name).is_file())
        others = sorted(names.difference(files))
        if others:
            say(f"Left out of the record, as broken links or not files: {examples(others)}")
        run.files[part] = len(files)
        run.bytes[part] = sum((run.folder / name).stat().st_size for name in files)
        found += files
    return found


def seal(run: TrainingRun) -> None:
    """Write the manifest of a run whose command has succeeded, once its files are on the disk."""
    names = [*count_files(run), OUTPUT_LOG]
    flush_tree(run.folder)
    with timing(run.seconds, "digest"):
        outputs = _digests(run.folder, names)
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


def damaged_files(run: Path) -> list[str]:
    """The files of a sealed run that differ from its manifest. Deleting one is the user's right."""
    try:
        promised = Manifest.read(run).outputs
    except UserError:
        return [MANIFEST]
    excused = {RECORD, *read_withheld(run)}  # a record that cannot be read matches no training
    names = [
        name
        for name in promised
        if name not in excused and (run / name).is_file() and not (run / name).is_symlink()
    ]
    return [name for name, digest in _digests(run, names).items() if digest != promised[name]]


def mended_files(run: Path) -> dict[str, str | None]:
    """The files that `publish` stopped at and that have changed since. None is for one deleted."""
    withheld = read_withheld(run)
    promised = Manifest.read(run).outputs if withheld else {}
    mended = {}
    for name in withheld.keys() & promised.keys():
        digest = file_digest(run / name) if (run / name).is_file() else None
        if digest != promised[name]:
            mended[name] = digest
    return mended


def accept_mended_files(run: Path) -> None:
    """Bring a run's manifest up to date with what the user did to get the run published."""
    mended = mended_files(run)
    if not mended:
        return
    manifest = Manifest.read(run)
    outputs = {name: digest for name, digest in {**manifest.outputs, **mended}.items() if digest}
    flush_tree(run)
    replace(manifest, outputs=outputs).write(run)
    withheld = read_withheld(run)
    write_withheld(run, {name: withheld[name] for name in withheld if name not in mended})
    say(f"{run}: its manifest now has your changes to {examples(sorted(mended))}")


def make_current(run: TrainingRun, fingerprint: str) -> None:
    """Point the training's own manifest at `run`, with the files that it still has."""
    manifest = Manifest.read(run.folder)
    present = files_in(run.folder)
    gone = sorted(manifest.outputs.keys() - present)
    if gone:
        say(f"{run.folder} has lost {counted(len(gone), 'file')} since: {examples(gone)}")
    listed = {**manifest.outputs, MANIFEST: file_digest(run.folder / MANIFEST)}
    outputs = {f"{run.folder.name}/{name}": listed[name] for name in listed if name in present}
    with new_files(run.folder.parent, "train") as built:
        write_json(built / SUMMARY, run.summary())
        replace(
            manifest,
            fingerprint=fingerprint,
            summary={"current_run": run.folder.name},
            outputs=outputs | {SUMMARY: file_digest(built / SUMMARY)},
        ).write(built)


def current_run(home: Path) -> TrainingRun:
    return TrainingRun.read(home / Manifest.read(home).summary["current_run"])


def _digests(run: Path, names: list[str]) -> dict[str, str]:
    cache = DigestCache(run.parent, run.name)
    progress = Progress(f"Digesting {run}", "files", len(names))
    digests = {}
    with ThreadPoolExecutor(_READERS) as pool:
        found = pool.map(cache.digest, (run / name for name in names))
        for name, digest in zip(names, found, strict=True):
            digests[name] = digest
            progress.advance()
    if (run.parent / RUNS).exists():  # a copy of a run lies in a folder that is not ours
        cache.save()
    return digests
