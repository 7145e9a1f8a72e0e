"""Putting an archive's entries on disk, so that none overwrites another or leaves the folder."""

import errno
import filecmp
import os
import posixpath
import shutil
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from tensormill.core.atomic import link_or_copy
from tensormill.core.junk_files import is_junk
from tensormill.core.ownership import entries
from tensormill.core.text import UTF8, read_as
from tensormill.sources.archive_index import Indexed, IndexWriter, MustUnpackError
from tensormill.sources.entries import (
    ArchiveError,
    DamageError,
    Entry,
    EntryKind,
    decoded_name,
    inner_path,
    is_known,
    known_name,
    leaves_the_folder,
    names_encoding,
)

_COPY_BYTES = 1 << 18
Name = str | bytes
Held = Path | Indexed | None  # a file's content, until its path is known


@dataclass(frozen=True)
class _Waiting:
    within: Name
    name: Name
    kind: EntryKind
    target: Name
    held: Held


class TreeWriter:
    """Call `add` for each entry, then `finish`.

    Two kinds of entry wait for `finish`: those whose name is in an unknown encoding, which only all
    the names together can tell, and links, so that nothing is ever written through one.

    The entries that `index` takes stay in the archive, and only their folders are made.
    """

    def __init__(
        self, root: Path, holding: Path, encoding: str | None, index: IndexWriter | None = None
    ) -> None:
        self._root = root
        self._index = index
        self._holding = holding
        self._encoding = encoding
        self._waiting: list[_Waiting] = []
        self._held = 0
        self._last_folder = ""
        self.files = 0
        self.left_out: Counter[str] = Counter()
        self.names_read_as = ""  # for a notice, if not UTF-8

    def add(self, entry: Entry, within: Name = "") -> None:
        """`within` is the folder that stands for the inner archive which holds the entry."""
        if entry.kind in ("symlink", "hardlink") or not (is_known(entry.name) and is_known(within)):
            held = self._hold(entry)
            self._waiting.append(_Waiting(within, entry.name, entry.kind, entry.target, held))
            return
        path = _joined(known_name(within), known_name(entry.name))
        self._put(path, entry.kind, self._hold(entry))

    def finish(self) -> None:
        names = (
            name for entry in self._waiting for name in (entry.within, entry.name, entry.target)
        )
        raw_names = [name for name in names if isinstance(name, bytes) and not name.isascii()]
        encoding = self._encoding or names_encoding(raw_names)
        decode = partial(decoded_name, encoding=encoding)
        if raw_names and encoding != UTF8:
            self.names_read_as = read_as(encoding, " ".join(map(decode, raw_names[:20])))
        symlinks = {}
        for entry in sorted(self._waiting, key=lambda entry: entry.kind == "hardlink"):
            path = _joined(decode(entry.within), decode(entry.name))
            if entry.kind not in ("symlink", "hardlink") or is_junk(path):
                self._put(path, entry.kind, entry.held)
            elif entry.kind == "hardlink":
                original = _joined(decode(entry.within), decode(entry.target))
                self._put(path, "file", self._hold_copy(original))
            else:
                symlinks[path] = decode(entry.target)
        if self._index and self._index.count:
            self._require_plain_index(self._index, symlinks)
        self._link(symlinks)

    def _require_plain_index(self, index: IndexWriter, symlinks: dict[str, str]) -> None:
        if symlinks:
            raise MustUnpackError("holds symbolic links")
        for path in entries(self._root):
            if index.find(path.removesuffix("/")):
                raise MustUnpackError(f"holds {path} twice")

    def _next_holding_path(self) -> Path:
        self._held += 1
        return self._holding / str(self._held)

    def _hold(self, entry: Entry) -> Held:
        if entry.content is None:
            return None
        if self._index and entry.span and self._index.takes(entry):
            return self._index.read(entry.span)
        held = self._next_holding_path()
        with held.open("wb") as file:
            shutil.copyfileobj(entry.content, file, _COPY_BYTES)
        return held

    def _hold_copy(self, path: str) -> Held:
        indexed = self._index.find(path) if self._index else None
        if indexed:
            return indexed
        if not (self._root / path).is_file():
            raise DamageError(f"a hard link points to {path}, which it does not hold")
        held = self._next_holding_path()
        link_or_copy(self._root / path, held)
        return held

    def _put(self, path: str, kind: EntryKind, held: Held) -> None:
        if is_junk(path):
            if kind != "folder":
                self.left_out["system file"] += 1
        elif kind == "folder":
            self._make_folder(path, path)
        elif held is None:
            self.left_out["device or pipe"] += 1
        elif isinstance(held, Indexed):
            self._make_folder(posixpath.dirname(path), path)
            cast(IndexWriter, self._index).add(path, held)
        else:
            self._make_folder(posixpath.dirname(path), path)
            target = self._root / path
            if not os.path.lexists(target):
                self._rename(held, target, path)
                return
            if not (target.is_file() and filecmp.cmp(held, target, shallow=False)):
                raise _twice(path)
            self.left_out["repeated entry"] += 1
        if isinstance(held, Path):
            held.unlink()

    def _rename(self, held: Path, target: Path, path: str) -> None:
        try:
            held.rename(target)
        except OSError as error:
            raise _explained(error, path) from None
        self.files += 1

    def _make_folder(self, folder: str, path: str) -> None:
        if folder != self._last_folder:
            try:
                (self._root / folder).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise _explained(error, path) from None
            self._last_folder = folder

    def _link(self, symlinks: dict[str, str]) -> None:
        for path in symlinks:  # all folders first, so that no link is made through another
            self._make_folder(posixpath.dirname(path), path)
        for path, target in symlinks.items():
            reached = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
            if reached.split("/")[0] in ("", "..") or not target or "\0" in target:
                raise leaves_the_folder(f"{path} -> {target}")
            try:
                (self._root / path).symlink_to(target)
            except OSError as error:
                raise _explained(error, path) from None
        # Links that each look harmless can still lead out together.
        root = os.path.realpath(self._root)
        for path, target in symlinks.items():
            if not Path(os.path.realpath(self._root / path)).is_relative_to(root):
                raise leaves_the_folder(f"{path} -> {target}")


def _joined(within: str, name: str) -> str:
    folder = inner_path(within)
    path = inner_path(name)
    # An inner cat.tar may hold cat/1.jpg as well as 1.jpg.
    if folder and path.partition("/")[0] == posixpath.basename(folder):
        path = path.partition("/")[2]
    return "/".join(filter(None, (folder, path)))


def _twice(path: str) -> ArchiveError:
    return ArchiveError(
        f"has two different entries at {path or 'its top'}, and one would overwrite the other. "
        "Make it again with one of them renamed."
    )


def _explained(error: OSError, path: str) -> Exception:
    if error.errno in (errno.EEXIST, errno.ENOTDIR):
        return _twice(path)
    if error.errno == errno.ENAMETOOLONG:
        return ArchiveError(f"has a name too long for this disk: {path[:80]}... Shorten it.")
    return error
