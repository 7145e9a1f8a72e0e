"""The files of staged locations, under the names that users know them by."""

import fnmatch
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.junk_files import why_hidden
from tensormill.core.natural import natural_key
from tensormill.core.phrases import examples
from tensormill.sources.staged import Staged, data_root
from tensormill.sources.walk import is_folder, walk


@dataclass(frozen=True, slots=True)
class File:
    root: Path
    inside: str  # its path under the root
    place: int  # which of the locations holds it
    location: str | None  # as the user named it; None for a lone file
    lone_origin: str = ""

    @property
    def path(self) -> Path:
        return self.root / self.inside

    @property
    def name(self) -> str:
        return posixpath.basename(self.inside)

    @property
    def origin(self) -> str:
        return f"{self.inside} in {self.location}" if self.location else self.lone_origin

    def neighbour(self, name: str) -> "File | None":
        """The file of that name in the same folder, if there is one."""
        other = replace(self, inside=posixpath.join(posixpath.dirname(self.inside), name))
        return other if other.path.is_file() else None


@dataclass(frozen=True)
class SourceFiles:
    """System files and hidden folders are passed over."""

    origin: str
    files: list[File]
    empty_folders: list[str]
    inputs: list[dict[str, str | None]]  # for the manifest

    def named(self, pattern: str) -> list[File]:
        return [file for file in self.files if fnmatch.fnmatchcase(file.name, pattern)]

    def one(self, *patterns: str, hint: str = "") -> File:
        """The only file that has the first of these names to occur."""
        for pattern in patterns:
            matches = self.named(pattern)
            if matches:
                return only(matches, self.origin)
        remedy = hint or "Check that the download is complete."
        raise UserError(f"{self.origin} has no {patterns[0]}. {remedy}")


def only(files: Sequence[File], origin: str) -> File:
    if len(files) > 1:
        raise UserError(
            f"{origin} holds {examples([file.inside for file in files])}. Choose one with `inside`."
        )
    return files[0]


def roots(staged: Sequence[Path], insides: Sequence[str | None]) -> list[Path]:
    """The folder that each location's files are counted from."""
    starts = [data_root(folder, inside) for folder, inside in zip(staged, insides, strict=True)]
    return [start if start.is_dir() else start.parent for start in starts]


def find(staged: Sequence[Path], insides: Sequence[str | None], max_entries: int) -> SourceFiles:
    files: list[File] = []
    folders: set[str] = set()
    sources = [Staged.read(folder) for folder in staged]
    for index, (folder, source, inside) in enumerate(zip(staged, sources, insides, strict=True)):
        start = data_root(folder, inside)
        location = None if source.kind == "file" else source.origin
        if not start.is_dir():
            files.append(File(start.parent, start.name, index, location, source.origin))
            continue
        for path, entry in walk(start, max_entries):
            if is_folder(entry):
                if not why_hidden(f"{path}/"):
                    folders.add(path)
            elif not why_hidden(path):
                files.append(File(start, path, index, location, source.origin))
    occupied = {posixpath.dirname(path) for path in folders}
    occupied.update(posixpath.dirname(file.inside) for file in files)
    return SourceFiles(
        " + ".join(source.origin for source in sources),
        sorted(files, key=lambda file: (file.place, natural_key(file.inside))),
        sorted(folders - occupied),
        [{"path": source.origin, "sha256": source.sha256} for source in sources],
    )
