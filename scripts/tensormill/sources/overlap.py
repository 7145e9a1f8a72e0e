"""Keeping a run's inputs apart from what it writes."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.sources.walk import walk

_REMEDY = "Keep the data in a folder of its own, and name that."


class OutputFolders:
    """The files and folders that a run may replace, and `others` that it only adds to."""

    def __init__(self, replaced: Iterable[Path], others: Iterable[Path] = ()) -> None:
        self._replaced = {_real(path): path for path in replaced}
        self._all = {_real(path): path for path in others} | self._replaced
        self._real_folder = lru_cache(4096)(os.path.realpath)

    def require_outside(self, source: Path) -> None:
        output = self._around(_real(source))
        if output:
            raise UserError(
                f"{source} lies in {output}, which this run may replace. "
                "Move it elsewhere, and name it there."
            )

    def require_apart(self, source: Path) -> None:
        self.require_outside(source)
        output = self._within(_real(source))
        if output:
            raise UserError(
                f"{source} contains {output}, so the output would land in its own input. {_REMEDY}"
            )

    def require_no_link(self, entry: os.DirEntry[str]) -> None:
        """For each entry of a source folder, as it is walked."""
        if not entry.is_symlink():
            return
        # A dataset may be a million links into one folder, so that is resolved once.
        folder, name = os.path.split(os.path.join(os.path.dirname(entry), os.readlink(entry)))
        target = os.path.join(self._real_folder(folder), name)
        is_final = name not in ("", ".", "..") and not os.path.islink(target)
        real = f"{target}/" if is_final else _real(entry.path)
        output = self._around(real) or self._within(real)
        if output:
            raise UserError(
                f"{entry.path} links to {output}, so the output would land in its own input. "
                "Remove the link."
            )

    def require_tree_apart(self, source: Path, max_entries: int) -> None:
        self.require_apart(source)
        if source.is_dir():
            for _, entry in walk(source, max_entries):
                self.require_no_link(entry)

    def _around(self, real: str) -> Path | None:
        """The output that `real` lies in."""
        for output, typed in self._replaced.items():
            if real.startswith(output):
                return typed
        return None

    def _within(self, real: str) -> Path | None:
        """An output that lies in `real`."""
        for output, typed in self._all.items():
            if output.startswith(real):
                return typed
        return None


def _real(path: Path | str) -> str:
    """With a slash at its end, so that one path starts with another only if it lies in it."""
    return os.path.join(os.path.realpath(path), "")
