"""What the one-off commands share: an output folder that may be the user's own."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, PARTIAL_SUFFIX, remove
from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.locks import locked
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.verify import files_in, refuse_to_replace
from tensormill.sources.litter import is_litter

_WORK, _LOCK = f".work{PARTIAL_SUFFIX}", f".lock{PARTIAL_SUFFIX}"


@contextmanager
def output_folder(out: Path, stage: str, our_names: Iterable[str]) -> Iterator[Path]:
    """Claim `out`, and yield a scratch folder on the same disk.

    `out` may hold the user's files, or an earlier result of this stage, which is replaced aloud.
    Nothing else at `our_names` is ever overwritten.
    """
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Name a folder for the result.")
    created = not out.exists()
    out.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
    with locked(out / _LOCK, f"another tensormill is writing to {out}. Wait for it to end."):
        try:
            _require_ours(out, stage, set(our_names))
            remove(out / _WORK)
            (out / _WORK).mkdir()
            yield out / _WORK
        finally:
            remove(out / _WORK, out / _LOCK)
            if created:
                with suppress(OSError):  # it stays unless it is empty
                    out.rmdir()


def move_into_place(built: Path, out: Path, our_names: Iterable[str]) -> None:
    """The old manifest goes first and the new one comes last, so neither stands beside a mix."""
    remove(out / MANIFEST, *(out / name for name in our_names))
    for path in sorted(built.iterdir(), key=lambda path: path.name == MANIFEST):
        path.rename(out / path.name)


def _require_ours(out: Path, stage: str, our_names: set[str]) -> None:
    taken = our_names & set(os.listdir(out))
    at_risk = {name for name in taken if not (out / name).is_dir()}
    for folder in taken - at_risk:
        at_risk |= {f"{folder}/{name}" for name in files_in(out / folder) if not is_litter(name)}
    ours: set[str] = set()
    with suppress(UserError):
        if (manifest := Manifest.read(out)).stage == stage:
            ours = {MANIFEST, REPORT, *manifest.outputs}
    refuse_to_replace(out, at_risk - ours)
    if ours:
        say(f"{out} holds an earlier result, which this one will replace.")
