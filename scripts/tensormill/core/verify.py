"""Comparing what a result folder holds with what it should."""

import os
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.digests import has_digest
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.core.progress import Progress


def verify(folder: Path) -> int:
    """Return the number of files checked, or raise a UserError that lists every difference.

    An unlisted file counts as a difference inside the folders that we fill, where a runner would
    take it for a sample. Elsewhere it is only mentioned.
    """
    outputs = Manifest.read(folder).outputs
    present = files_in(folder)
    progress = Progress(f"verify {folder}", "files", len(outputs))
    problems = []
    for name, digest in outputs.items():
        if name not in present:
            problems.append(f"missing: {name}")
        elif not has_digest(folder / name, digest):
            problems.append(f"changed: {name}")
        progress.advance()

    our_folders = tuple({name.split("/")[0] + "/" for name in outputs if "/" in name})
    unlisted = sorted(present - outputs.keys() - {MANIFEST, REPORT}, key=natural_key)
    problems += [f"extra: {name}" for name in unlisted if name.startswith(our_folders)]
    others = [name for name in unlisted if not name.startswith(our_folders)]
    if others:
        say(f"{folder}: not in the manifest, so not checked: {examples(others)}")
    if problems:
        raise UserError(
            f"{folder} differs from its manifest in {counted(len(problems), 'file')}. "
            "Copy it again, or delete these and run the workflow:",
            problems,
        )
    return len(outputs)


def files_in(folder: Path) -> set[str]:
    """The paths, inside `folder`, of all its files but our own records."""
    found: set[str] = set()
    for parent, folders, names in os.walk(folder):
        folders[:] = (name for name in folders if name != PRIVATE)
        inside = Path(parent).relative_to(folder).as_posix()
        found.update(names if inside == "." else (f"{inside}/{name}" for name in names))
    return found
