"""A staged location, as later steps see it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tensormill.core.errors import UserError
from tensormill.core.file_states import state_of
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import RECEIPT
from tensormill.core.ownership import OwnedFolder
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import Record
from tensormill.sources.parts import without_suffix

FILES = "files"
OPENED = "opened"  # what came out of a dataset's inner archives, or its Parquet or CIFAR files
ROWS = "rows.jsonl"  # the labels that came with those
PARTS = "parts"  # the records of a list's downloads
_EDITED = "edited"  # holds the state of the receipt whose files were changed


@dataclass(frozen=True)
class Staged(Record):
    file_name = "source.json"

    origin: str  # a path or an address, for messages and manifests
    kind: Literal["folder", "archive", "file"]
    sha256: str | None
    version: str | None = None  # of a remote location
    copy: str | None = None  # where a remote folder was fetched to
    notes: list[str] = field(default_factory=list)  # for the account of an export
    is_opened: bool = False  # whether its samples are in OPENED
    beside: list[str] = field(default_factory=list)  # if so, its files that were not opened
    splits: list[str] = field(default_factory=list)  # those in OPENED, if one must be chosen
    is_indexed: bool = False  # whether samples stay in the archive, and FILES has only the rest
    has_top_files: bool = False  # whether some of those lie in no folder

    def top(self, folder: Path) -> Path:
        """The folder that holds the data of the location staged in `folder`."""
        return Path(self.copy or self.origin) if self.kind == "folder" else folder / FILES


def note_if_edited(folder: Path) -> bool:
    """After a command has had the files staged in `folder`: whether it changed any of them.

    If so they are staged again before their next use. Files that it added are no change.
    """
    owned = OwnedFolder(folder)
    receipt = (folder / RECEIPT).stat()
    for name in owned.files:
        if not name.startswith(f"{FILES}/") or name.endswith("/"):
            continue
        path = folder / name
        if not os.path.lexists(path) or os.lstat(path).st_mtime_ns > receipt.st_mtime_ns:
            (owned.private / _EDITED).write_text(state_of(receipt), encoding="ascii")
            return True
    return False


def was_edited(folder: Path) -> bool:
    """Whether `note_if_edited` found a change, and the folder has not been staged since."""
    try:
        noted = (folder / PRIVATE / _EDITED).read_text(encoding="ascii")
        return noted == state_of((folder / RECEIPT).stat())
    except FileNotFoundError:
        return False


def data_root(folder: Path, inside: str | None = None) -> Path:
    """Where the data of the location staged in `folder` starts.

    An archive's single top folder is stepped into, and `inside` may be given with or without it.
    """
    staged = Staged.read(folder)
    steps_in = staged.kind == "archive" and not staged.has_top_files
    return _root(staged.origin, staged.top(folder), inside, steps_in=steps_in)


def samples_root(folder: Path, inside: str | None = None) -> Path:
    """As `data_root`, for a dataset's source, whose inner archives may have been opened."""
    staged = Staged.read(folder)
    if staged.splits and not inside:
        raise UserError(
            f"{staged.origin} holds several splits: {examples(staged.splits, 5)}. "
            f"Choose one with `inside`, such as {staged.splits[-1]}."
        )
    if staged.is_opened:
        opened = without_suffix(inside) if inside else None
        return _root(staged.origin, folder / OPENED, opened, steps_in=True)
    root = data_root(folder, inside)
    if root.is_file():
        raise UserError(
            f"{inside} in {staged.origin} is a file, and `inside` takes a folder. An inner archive "
            "is opened only if there are no images beside it: unpack the outer one and name it."
        )
    return root


def _root(origin: str, top: Path, inside: str | None, *, steps_in: bool) -> Path:
    starts = [top]
    if steps_in:
        children = list(top.iterdir())
        if len(children) == 1 and children[0].is_dir():
            starts += children
    if not inside:
        return starts[-1]
    for start in starts:
        if (start / inside).exists():
            return start / inside
    names = sorted(os.listdir(starts[-1]))
    remedy = did_you_mean(inside, names) or f" It holds {examples(names, 8) or 'nothing'}."
    raise UserError(f"{origin} has no '{inside}', which `inside` names.{remedy}")
