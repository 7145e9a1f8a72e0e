"""Finding the files that wav.scp names among those of the source.

Only the source is watched for changes, so no recording is read from anywhere else.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tensormill.sources.tree import SourceTree


class Place(NamedTuple):
    name: str | None = None  # in the source, if it is there
    outside: Path | None = None  # where it is instead, if anywhere
    has_moved: bool = False  # whether only the end of its path was found


class RecordingFinder:
    def __init__(self, whole: SourceTree, top: Path, folder: Path, is_in_place: bool) -> None:
        """`whole` is the tree at `top`, and `folder` holds wav.scp.

        `is_in_place` is false for an archive or a download, whose paths are another machine's.
        """
        self._whole = whole
        self._top = Path(os.path.abspath(top))
        self.folder = Path(os.path.abspath(folder))
        self._is_in_place = is_in_place
        # Kaldi's relative paths start where its scripts are run, some folders above the data.
        self._bases = [self.folder, *self.folder.parents, Path.cwd()]
        self._bases_inside = [base for base in self._bases[:-1] if base.is_relative_to(self._top)]

    def find(self, given: str) -> Place:
        path = PurePosixPath(given.replace("\\", "/"))
        for base in self._bases if self._is_in_place else self._bases_inside:
            candidate = Path(os.path.normpath(base / path))
            name = self._name_of(candidate)
            if name and self._has(name):
                return Place(name)
            if self._is_in_place and os.path.isfile(candidate):
                return Place(outside=candidate)
        name = next(filter(self._has, self._endings(path)), None)
        return Place(name, has_moved=name is not None)

    def _has(self, name: str) -> bool:
        return self._whole.state(name) is not None

    def _name_of(self, path: Path) -> str | None:
        if path.is_relative_to(self._top):
            return str(path.relative_to(self._top))
        for real in (Path(os.path.realpath(path.parent), path.name), Path(os.path.realpath(path))):
            for target, name in self._anchors.items():
                if real.is_relative_to(target):
                    return str(name / real.relative_to(target))
        return None

    @cached_property
    def _anchors(self) -> dict[Path, Path]:
        """Where the source and the links to folders beside wav.scp lead, and their names in it."""
        links = [path for path in sorted(self.folder.iterdir()) if path.is_symlink()]
        folders = [self._top, self.folder, *filter(Path.is_dir, links)]
        return {path.resolve(): path.relative_to(self._top) for path in folders}

    def _endings(self, path: PurePosixPath) -> Iterator[str]:
        """The names that it would have if its folder had moved, the longest first."""
        parts = [part for part in path.parts if part.strip("/") not in ("", "..")]
        for start in range(len(parts)):
            for base in self._bases_inside:
                yield str(base.relative_to(self._top).joinpath(*parts[start:]))
