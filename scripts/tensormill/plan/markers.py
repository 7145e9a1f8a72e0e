"""Telling Snakemake that a job is stale, and keeping it from deleting a user's file.

A fingerprint in `params` reruns a job only while .snakemake/ remembers the last one, and says
nothing of a damaged result. So each job also has a marker among its inputs: a file that is dated
1970 while the job's output is current, and is newer than that output when it is stale.
"""

import os
import shutil
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tensormill.core.atomic import link_or_copy, partial_path
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import flush, is_blank
from tensormill.core.manifest import RECEIPT
from tensormill.core.ownership import PREVIOUS, OwnedFolder, discard
from tensormill.core.records import read_json
from tensormill.plan.step import Step

_MARKERS = Path(".snakemake", "markers")


def marker_path(step: Step) -> Path:
    """Each has a folder to itself, since Snakemake remembers what a folder held when it looked."""
    parts = (part for part in step.output.parent.parts if part not in ("/", ".."))
    return _MARKERS.joinpath(*parts, f"{step.output.name}.marker", "stale")


def set_marker(step: Step) -> None:
    path = marker_path(step)
    date = 0
    if step.is_stale:
        date = time.time_ns()
        with suppress(OSError):  # another machine's clock may have dated it
            date = max(date, step.output.stat().st_mtime_ns + 10**6)
    elif path.exists() and not path.stat().st_mtime_ns:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # Snakemake overlooks a newer input whose content is the same.
    path.write_text(f"{time.time_ns()}\n", encoding="ascii")
    os.utime(path, ns=(date, date))


def guard_outputs(step: Step, run: ExitStack | None) -> None:
    """Snakemake deletes a rule's outputs before its job, so they must be ours.

    `run` ends with the run. It is None if no job will start, and nothing is written then.
    """
    folder = OwnedFolder(step.output.parent, step.stage)
    names = [step.output.name, *step.other_outputs]
    present = [name for name in names if os.path.lexists(folder.path / name)]
    if step.output.name == RECEIPT:  # its record may list a million files, so it is not read
        foreign = [name for name in present if not _is_receipt(folder.path / name)]
    else:
        foreign = [name for name in present if not folder.owns(name)]
    edited = [name for name in foreign if name in folder.files and (folder.path / name).is_file()]
    if foreign and (step.is_stale or foreign != edited):
        raise folder.refusal(foreign)
    if run is None:
        return
    folder.adopt()
    for name in edited:
        # Its job is not due, but may be forced, or follow another that is.
        keep_a_copy(folder.path / name, "has been edited", "edited")
    if step.survives_failure and step.is_stale:
        if present == names:
            previous = folder.private / PREVIOUS
            discard(previous)
            previous.mkdir()
            for name in names:
                link_or_copy(folder.path / name, previous / name)
        run.callback(_put_back, folder)


def _is_receipt(path: Path) -> bool:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return is_blank(path) or set(read_json(path)) - {"noted"} == {"fingerprint"}
    return False


def keep_a_copy(path: Path, cause: str, label: str) -> None:
    """Copy a user's file that Snakemake may delete, to `NAME.<label>-<digest>`."""
    copy = path.with_name(f"{path.name}.{label}-{file_digest(path)[:8]}")
    if not os.path.lexists(copy):
        partial = partial_path(copy)
        shutil.copyfile(path, partial)
        flush(partial)
        partial.rename(copy)
        say(f"{path} {cause}, and a run of its job would replace it. A copy is kept: {copy.name}")


def _put_back(folder: OwnedFolder) -> None:
    """A job discards these just before it changes the result. If they are left, it never did."""
    previous = folder.private / PREVIOUS
    with suppress(OSError):
        for name in sorted(os.listdir(previous), key=lambda name: name.startswith("manifest")):
            if not os.path.lexists(folder.path / name):
                (previous / name).rename(folder.path / name)
        discard(previous)
    with suppress(OSError):  # Snakemake made it for a first job, which failed
        folder.path.rmdir()
