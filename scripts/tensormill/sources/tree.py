"""A source as a tree of named files, whatever holds them."""

import errno
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

from tensormill.core.disk import read_ahead
from tensormill.core.errors import UnusableSampleError
from tensormill.core.file_states import exact_state
from tensormill.sources.archive_index import ArchiveIndex
from tensormill.sources.limits import SourceLimits
from tensormill.sources.staged import FILES, OPENED, ROWS, Staged, samples_root
from tensormill.sources.walk import is_folder, walk

EntryType = Literal["file", "folder", "other"]
_NO_FILE = "a broken link, or not a regular file"


class SourceTree(ABC):
    def __init__(self, origin: str, sha256: str | None = None) -> None:
        self.origin = origin  # the location as the user named it
        self.sha256 = sha256  # of the archive, if it is one
        self.is_opened = False  # whether its files came out of inner archives or packed files
        self.notes: Sequence[str] = ()
        self.beside: Sequence[str] = ()  # files that lay beside the packed files that it came from
        # If its files were rows of a packed file: their table, and the tree's prefix in that.
        self.rows: tuple[Path, str] | None = None

    @abstractmethod
    def list(self) -> Iterator[tuple[str, EntryType]]:
        """Every path inside the tree."""

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Raises an OSError if `name` is not a file that can be read."""

    @abstractmethod
    def state(self, name: str) -> str | None:
        """Cheap to get, and different whenever the content is. None if the file is gone."""

    def path(self, name: str) -> str:
        """For a user's function, which opens the file itself."""
        raise UnusableSampleError("has no path")

    def prefetch(self, name: str) -> None:  # noqa: B027
        """Let the disk start on a file that will soon be read."""

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def read_sample(self, name: str, read: Callable[[BinaryIO], bytes]) -> bytes:
        """A file that cannot be read is one unusable sample, and no reason to stop."""
        try:
            with self.open(name) as file:
                return read(file)
        except FileNotFoundError:
            raise UnusableSampleError(_NO_FILE) from None
        except OSError as error:
            raise UnusableSampleError(f"cannot be read ({error.strerror})") from None


class FolderTree(SourceTree):
    def __init__(
        self,
        root: Path,
        origin: str = "",
        sha256: str | None = None,
        max_entries: int = SourceLimits.entries,
    ) -> None:
        super().__init__(origin or str(root), sha256)
        self._root = str(root)
        self._max_entries = max_entries

    def list(self) -> Iterator[tuple[str, EntryType]]:
        for name, entry in walk(Path(self._root), self._max_entries):
            is_file = os.path.isfile(entry) if entry.is_symlink() else entry.is_file()
            if is_file:
                yield name, "file"
            else:
                yield name, "folder" if is_folder(entry) else "other"

    def open(self, name: str) -> BinaryIO:
        path = f"{self._root}/{name}"
        if not os.path.isfile(path):  # opening a pipe would wait for ever
            raise FileNotFoundError(errno.ENOENT, _NO_FILE, path)
        return open(path, "rb")

    def prefetch(self, name: str) -> None:
        path = f"{self._root}/{name}"
        if os.path.isfile(path):
            with suppress(OSError), open(path, "rb", buffering=0) as file:
                read_ahead(file.fileno(), 0)

    def path(self, name: str) -> str:
        return os.path.abspath(f"{self._root}/{name}")

    def state(self, name: str) -> str | None:
        return exact_state(f"{self._root}/{name}")


class ArchiveTree(SourceTree):
    """Samples that stay in their archive, under `prefix`, with the files that were `unpacked`."""

    def __init__(self, index: ArchiveIndex, prefix: str, unpacked: FolderTree) -> None:
        super().__init__(unpacked.origin, unpacked.sha256)
        self._index = index
        self._prefix = prefix
        self._unpacked = unpacked

    def list(self) -> Iterator[tuple[str, EntryType]]:
        yield from self._unpacked.list()
        yield from ((name, "file") for name in self._index.names(self._prefix))

    def open(self, name: str) -> BinaryIO:
        entry = self._index.find(self._prefix + name)
        if entry:
            return io.BytesIO(self._index.read(self._prefix + name, entry.span))
        return self._unpacked.open(name)

    def prefetch(self, name: str) -> None:
        entry = self._index.find(self._prefix + name)
        if entry:
            self._index.prefetch(entry.span)

    def path(self, name: str) -> str:
        is_packed = self._index.find(self._prefix + name)
        return super().path(name) if is_packed else self._unpacked.path(name)

    def state(self, name: str) -> str | None:
        entry = self._index.find(self._prefix + name)
        return entry.state if entry else self._unpacked.state(name)


def open_tree(
    staged: Path, inside: str | None, max_entries: int = SourceLimits.entries
) -> SourceTree:
    """The data of the location that is staged in the folder `staged`."""
    record = Staged.read(staged)
    root = samples_root(staged, inside)
    files = FolderTree(root, record.origin, record.sha256, max_entries)
    tree: SourceTree = files
    if record.is_indexed:
        prefix = f"{root.relative_to(staged / FILES)}/".removeprefix("./")
        tree = ArchiveTree(ArchiveIndex(staged, record.origin), prefix, files)
    tree.is_opened = record.is_opened
    tree.notes = record.notes
    tree.beside = () if inside else record.beside
    if record.is_opened and (staged / ROWS).exists():
        tree.rows = staged / ROWS, f"{root.relative_to(staged / OPENED)}/".removeprefix("./")
    return tree
