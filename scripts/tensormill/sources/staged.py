"""A staged location, as later steps see it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import Record

FILES = "files"


@dataclass(frozen=True)
class Staged(Record):
    file_name = "source.json"

    origin: str  # a path or an address, for messages and manifests
    kind: Literal["folder", "archive", "file"]
    sha256: str | None
    version: str | None = None  # of a remote location
    copy: str | None = None  # where a remote folder was fetched to

    def top(self, folder: Path) -> Path:
        """The folder that holds the data of the location staged in `folder`."""
        return Path(self.copy or self.origin) if self.kind == "folder" else folder / FILES


def data_root(folder: Path, inside: str | None = None) -> Path:
    """Where the data of the location staged in `folder` starts.

    An archive's single top folder is stepped into, and `inside` may be given with or without it.
    """
    staged = Staged.read(folder)
    top = staged.top(folder)
    starts = [top]
    if staged.kind == "archive":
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
    raise UserError(f"{staged.origin} has no '{inside}', which `inside` names.{remedy}")
