"""From any way of pointing at a checkpoint to its files. Planning uses this too, so no NumPy."""

import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.sources.limits import MAX_FOLDER_DEPTH, SourceLimits
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.remote.address import is_bucket
from tensormill.sources.sniff import HEAD_BYTES, archive_kind, is_archive_name
from tensormill.sources.walk import is_folder
from tensormill.weights.checkpoint import (
    DATA_SHARD,
    INDEX,
    Checkpoint,
    checkpoints_in,
    kind_of,
    one_file,
    weight_files_in,
)
from tensormill.weights.state_file import STATE_FILE, latest_in

_Lister = Callable[[Path, list[str]], list[Checkpoint]]

_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_ONE_OF_ITS_FILES = re.compile(r"(?s)(.*[^/])\.(index|meta|data-\d{5}-of-\d{5})")


def part_to_stage(location: Location) -> Location | None:
    """None for a checkpoint that is read where it is. One file in a bucket stands for them all."""
    if not is_remote(location.url):
        return location if needs_staging(local_path(location.url), location.sha256) else None
    one_file = _ONE_OF_ITS_FILES.fullmatch(location.url)
    if one_file and (location.sha256 or not is_bucket(location.url)):
        raise UserError(
            f"{location.url} is only one of a checkpoint's files. Name their folder, with no "
            "sha256, or an archive."
        )
    return replace(location, url=one_file[1]) if one_file else location


def needs_staging(path: Path, sha256: str | None) -> bool:
    """Only an archive does, or a file to check. A checkpoint is read where it is."""
    if DATA_SHARD.fullmatch(path.name) or path.name.endswith((INDEX, ".meta")):
        if sha256:
            raise UserError(
                f"{path} is one of a checkpoint's files, and sha256 checks a whole source. "
                "Remove that setting, or name an archive."
            )
        return False
    if sha256:
        return True
    if path.is_file() and kind_of(path):  # PyTorch's and NumPy's files are zips too
        return False
    if is_archive_name(path.name):
        return not path.is_dir()
    if not path.is_file() or path.suffix.lower() == ".keras":
        return False
    with path.open("rb") as file:
        return archive_kind(file.read(HEAD_BYTES)) is not None


def locate(
    path: Path,
    avoid: Collection[Path] = (),
    max_entries: int = SourceLimits.entries,
    is_target: bool = False,
) -> Checkpoint:
    """A search of a folder leaves out those in `avoid`, such as the workflow's own.

    A folder may hold both sides of a conversion. So a source is TensorFlow's if there is one, and
    a target is of another kind if there is one.
    """
    beside = _beside(path)
    for one in beside:
        if path in (one.path, *one.files) or path.name == f"{one.path.name}.meta":
            return one
    if path.is_dir():
        listers = [checkpoints_in, weight_files_in]
        return _only_one_in(path, listers[::-1] if is_target else listers, avoid, max_entries)
    if path.name in (STATE_FILE, *_SAVED_MODEL) and path.exists():
        return _only_one_in(path.parent, [checkpoints_in], avoid, max_entries)
    if not path.exists() and beside:
        names = sorted((one.path.name for one in beside), key=natural_key)
        raise UserError(f"{path} does not exist. Name one that does: {examples(names, 8)}.")
    require_existing(path)
    if not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save its data to a file, and name that.")
    return one_file(path)


def _beside(path: Path) -> list[Checkpoint]:
    if not path.parent.is_dir() or (path.is_dir() and not os.path.exists(f"{path}{INDEX}")):
        return []
    with os.scandir(path.parent) as entries:
        return checkpoints_in(path.parent, [one.name for one in entries if not is_folder(one)])


def _only_one_in(
    folder: Path, listers: Sequence[_Lister], avoid: Collection[Path], max_entries: int
) -> Checkpoint:
    searches = (_Search(one, [*avoid, folder], max_entries).under(folder) for one in listers)
    found = next(filter(None, searches), [])
    if len(found) > 1:
        shared = [note for note in found[0].notes if all(note in one.notes for one in found)]
        raise UserError(
            f"{folder} holds {counted(len(found), 'checkpoint')}. "
            + "".join(f"{note} " for note in shared)
            + "Name one of these, as the source or with `inside`:",
            sorted((str(one.path.relative_to(folder)) for one in found), key=natural_key),
        )
    if found:
        return found[0]
    if any((folder / name).exists() for name in _SAVED_MODEL):
        raise UserError(
            f"{folder} is a SavedModel with no variables/variables{INDEX}. Copy its variables "
            "folder too. A frozen graph is read only from a .pb file of its own."
        )
    raise UserError(
        f"{folder} holds no checkpoint: no {INDEX} with its .data-* files, no V1 file, and no .h5, "
        ".keras, .pb, .safetensors, .pt, .pth or .pdparams file. Check that it is the right place "
        "and that the copy is whole, or name the file itself."
    )


class _Search:
    """Looks in a folder, and below it only if it has no checkpoint of its own."""

    def __init__(self, lister: _Lister, avoid: Collection[Path], max_entries: int) -> None:
        self._lister = lister
        self._seen = {os.path.realpath(path) for path in avoid}
        self._max_entries = max_entries
        self._entries = 0

    def under(self, folder: Path, depth: int = 0) -> list[Checkpoint]:
        with os.scandir(folder) as listing:
            entries = {entry.name: is_folder(entry) for entry in listing}
        self._entries += len(entries)
        if self._entries > self._max_entries or depth > MAX_FOLDER_DEPTH:
            raise UserError(
                f"the search for a checkpoint gave up at {folder}. Name its own folder."
            )
        files = [name for name, is_dir in entries.items() if not is_dir]
        found = self._lister(folder, files)
        is_saved_model = any(name in entries for name in _SAVED_MODEL)
        if is_saved_model and entries.get("variables"):
            found += self.under(folder / "variables", depth + 1)
        if not found:
            for name in sorted(entries.keys() - files):
                if not (name.startswith(".") or is_junk(name)) and self._is_new(folder / name):
                    found += self.under(folder / name, depth + 1)
        return _narrowed(found, folder / STATE_FILE) if STATE_FILE in files else found

    def _is_new(self, folder: Path) -> bool:
        """False too for a second way to one folder, such as a link called `latest`."""
        real = os.path.realpath(folder)
        new = real not in self._seen
        self._seen.add(real)
        return new


def _narrowed(found: list[Checkpoint], state: Path) -> list[Checkpoint]:
    """The one that `state` names, among those here. Its path may be of another machine."""
    if any(one.path == state for one in found):  # a V1 file may have that name
        return found
    try:
        named = latest_in(state)
    except UserError as error:
        return [replace(one, notes=(error.message,)) for one in found]
    agreement = [_shared_ending(named, one.path.parts) for one in found]
    best = max(agreement, default=0)
    if not best:
        note = f"{state} names {''.join(named[-1:]) or 'nothing'}, which is not there."
        return [replace(one, notes=(note,)) for one in found]
    chosen = [one for one, parts in zip(found, agreement, strict=True) if parts == best]
    if len(chosen) == 1 and len(found) > 1:
        note = f"{state} names {named[-1]}, so of {len(found):,} checkpoints that one is taken."
        return [replace(chosen[0], notes=(note,))]
    return chosen


def _shared_ending(first: list[str], second: tuple[str, ...]) -> int:
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((place for place, (a, b) in enumerate(pairs) if a != b), len(pairs))
