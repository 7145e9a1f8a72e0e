"""Which files tensormill wrote. Every removal and replacement goes through here.

A folder that we write to has a record in its `.tensormill/`. Files are noted there before they
appear, so the record survives a crash. A name alone never makes a file ours. Only `.tensormill/`
itself needs no record: all unfinished work is done inside it.

Files are flushed before the manifest or receipt that vouches for them appears, so that a power cut
leaves a folder either whole or plainly unfinished.
"""

import json
import os
import posixpath
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from tensormill.core.atomic import FOLDER_MODE, atomic_text, plain_file_opener
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.disk import flush, flush_tree, is_blank
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state_of
from tensormill.core.junk_files import PRIVATE, is_junk
from tensormill.core.manifest import MANIFEST, RECEIPT, Manifest
from tensormill.core.phrases import examples
from tensormill.core.records import write_json
from tensormill.core.upgrade import ANY_CONTENT, WORK, older_record

# Paths inside a folder, each with its SHA-256 or ANY_CONTENT. A subfolder's ends in a slash.
Files = Mapping[str, str]
PREVIOUS = "previous"  # in .tensormill/: files to put back if their job fails before it changes any
_SEALS = (MANIFEST, RECEIPT)  # they say that a folder is whole, so they go first and come last


class OwnedFolder:
    """The files that `stage` wrote in `path`, which may hold anyone else's too."""

    def __init__(self, path: Path, stage: str = WORK) -> None:
        self.path, self.private, self._stage = path, path / PRIVATE, stage
        self._record = self.private / f"{stage}-files.jsonl"
        self._digests: dict[tuple[str, str], str] = {}  # by a file's name and state

    @cached_property
    def files(self) -> dict[str, str]:
        """While a file is being replaced it has two digests, joined by a space."""
        if not self._record.exists() or self._has_lost_its_record:
            return older_record(self.path, self._stage)
        files: dict[str, str] = {}
        for line in self._record.read_bytes().splitlines():
            with suppress(ValueError):  # cut short by a crash, before its files were written
                _merge_digests(files, json.loads(line))
        return files

    @cached_property
    def _has_lost_its_record(self) -> bool:
        """Earlier releases did not flush it."""
        return self._record.exists() and is_blank(self._record)

    def owns(self, name: str) -> bool:
        """Whether the file is one that we wrote, and has not been edited since."""
        digests = self.files.get(name)
        if digests == ANY_CONTENT:
            return True
        if digests is None and not self._has_lost_its_record:
            return False
        path = self.path / name
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):
            return False
        if digests is not None:
            key = (name, exact_state_of(status))
            if key not in self._digests:
                self._digests[key] = file_digest(path)
            if self._digests[key] in digests:
                return True
        return is_blank(path)

    def require_free(self, names: Iterable[str], keep_strays: bool = False) -> None:
        """Refuse if another's file has one of these names, or lies in one of these subfolders.

        A runner would take such a stray for a sample. `keep_strays` allows them in subfolders that
        we made, for data that a training's command writes caches into.
        """
        names = set(names)
        strays, conflicts = [], []
        for top in {name.partition("/")[0] for name in names}:
            for name in entries(self.path, top):
                if name.endswith("/"):
                    if name[:-1] in names:
                        conflicts.append(name)
                elif name in names or name == top or f"{name}/" in names:
                    if not self.owns(name):
                        conflicts.append(name)
                elif not self.owns(name):
                    strays.append(name)
        for name in strays:
            # It would keep a subfolder alive that is to go, and that may be taken for a class.
            is_orphan = any(
                folder in self.files and folder not in names for folder in _parents(name)
            )
            is_allowed = is_junk(name) or (keep_strays and _parents(name)[0] in self.files)
            if is_orphan or not is_allowed:
                conflicts.append(name)
        if conflicts:
            raise self.refusal(conflicts)
        kept = sorted(name for name in strays if not is_junk(name))
        if kept:
            say(f"{self.path} also holds {examples(kept)}, which tensormill did not write.")

    def refusal(self, names: Collection[str]) -> UserError:
        shown = [f"{name} (edited)" if name in self.files else name for name in sorted(names)]
        return UserError(
            f"{self.path} holds files that tensormill did not write, and that are in the way: "
            f"{examples(shown, 6)}. Move them elsewhere or delete them, and run again."
        )

    def adopt(self) -> None:
        """Start the record from older ones, before Snakemake deletes those as a rule's outputs."""
        is_unrecorded = not self._record.exists() or is_blank(self._record)
        if is_unrecorded and self.files:
            self._rewrite()

    def claim(self, files: Files) -> None:
        """Note files before writing them. `require_free` comes first."""
        self.adopt()
        _merge_digests(self.files, files)
        self.make_private()
        with open(self._record, "a", encoding="ascii", opener=plain_file_opener) as record:
            record.write(f"\n{json.dumps(files)}\n")
        flush(self._record)

    def settle(self, files: Files) -> None:
        """Say that these are now all of our files, so that the record forgets any others."""
        self.files = dict(files)
        self._rewrite()

    def remove(self, names: Iterable[str]) -> int:
        """Delete those that are ours, and the subfolders that this empties. Returns the bytes."""
        names = sorted(self.files.keys() & names, key=lambda name: name not in _SEALS)
        if not names:
            return 0
        self.adopt()  # what an older record says must outlive the removal of that record
        freed = 0
        top = os.path.realpath(self.path)
        is_direct = {  # a link in a subfolder's place leads to somebody else's files
            folder: os.path.realpath(f"{top}/{folder}") == os.path.normpath(f"{top}/{folder}")
            for folder in set(map(posixpath.dirname, names))
        }
        for name in (name for name in names if not name.endswith("/")):
            with suppress(FileNotFoundError, NotADirectoryError):
                path = f"{self.path}/{name}"
                status = os.lstat(path)
                is_file = is_direct[posixpath.dirname(name)] and not stat.S_ISDIR(status.st_mode)
                if is_file and self.owns(name):
                    os.unlink(path)
                    if status.st_nlink == 1:
                        freed += status.st_size
                elif is_file:
                    say(f"{path} has been edited, so it is left alone.")
            del self.files[name]
        folders = set()
        for folder in is_direct:
            if is_direct[folder]:
                folders.update(_parents(f"{folder}/"))
        for folder in sorted(folders - {"/"}, reverse=True):
            with suppress(OSError):  # it stays unless it is empty
                os.rmdir(self.path / folder)
            if not os.path.lexists(self.path / folder):
                self.files.pop(folder, None)
        self._rewrite()
        return freed

    def clear(self) -> int:
        """Delete all that is ours, a killed run's unfinished work too. Returns the bytes."""
        freed = self.remove(list(self.files))
        for scratch in self.private.glob("*.partial"):
            freed += sum(os.lstat(scratch / name).st_size for name in entries(scratch))
            discard(scratch)
        self.prune()
        return freed

    @contextmanager
    def scratch(self, purpose: str = "building") -> Iterator[Path]:
        """An empty folder on the same disk, which ends with the block."""
        scratch = self.private / f"{self._stage}-{purpose}.partial"
        is_new = not self.path.exists()
        discard(scratch)
        self.make_private()
        scratch.mkdir(FOLDER_MODE)
        try:
            yield scratch
        finally:
            discard(scratch)
            self.prune(with_folder=is_new)

    def install(
        self,
        built: Path,
        inputs: Iterable[Path] = (),
        keep_strays: bool = False,
        durable: bool = True,
    ) -> None:
        """Replace all our files with those in `built`. A refusal changes nothing.

        Unless they are `durable`, a power cut may garble them, and their readers must check them.
        """
        files = self.files_of(built)
        self.require_apart(inputs)
        self.require_free(files, keep_strays)
        if durable:
            flush_tree(built)
        self.remove(list(self.files))
        self.claim(files)
        self.move_in(built)

    def put(self, file: Path, digest: str | None = None) -> None:
        """Move one file in, beside our others."""
        self.require_free([file.name])
        flush(file)
        self.claim({file.name: file_digest(file) if digest is None else digest})
        file.replace(self.path / file.name)

    def files_of(self, built: Path) -> dict[str, str]:
        """What `built` holds. In a result, digests tell later whether a file has been edited."""
        files = dict.fromkeys(entries(built), ANY_CONTENT)
        listed = Manifest.read(built).outputs if MANIFEST in files else {}
        if self._stage == WORK:
            to_hash = files.keys() & {RECEIPT}
        else:
            to_hash = files.keys() - listed.keys()
        for name in to_hash:
            files[name] = ANY_CONTENT if name.endswith("/") else file_digest(built / name)
        return files | dict(listed)

    def move_in(self, built: Path) -> None:
        """What `built` holds must have been claimed."""
        for name in sorted(os.listdir(built), key=lambda name: name in _SEALS):
            _move_tree(built / name, self.path / name)

    def require_apart(self, inputs: Iterable[Path]) -> None:
        top = Path(os.path.realpath(self.path))
        for path in inputs:
            real = Path(os.path.realpath(path))
            name = real.relative_to(top).as_posix() if real.is_relative_to(top) else ""
            if name in self.files or f"{name}/" in self.files:
                raise UserError(
                    f"{path} is an input, and a part of the result in {self.path}, which this run "
                    "would replace. Give the new result another name or folder."
                )

    def make_private(self) -> None:
        self.path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        self.private.mkdir(FOLDER_MODE, exist_ok=True)

    def _rewrite(self) -> None:
        self.make_private()
        with atomic_text(self._record) as record:
            record.write(f"{json.dumps(self.files)}\n")

    def prune(self, with_folder: bool = True) -> None:
        """Leave no empty record or folder behind."""
        with suppress(OSError):
            if self._record.stat().st_size == len("{}\n"):
                self._record.unlink()
        with suppress(OSError):
            self.private.rmdir()
            if with_folder:
                self.path.rmdir()


@contextmanager
def result_folder(path: Path, stage: str, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files replace the earlier result."""
    folder = OwnedFolder(path, stage)
    with folder.scratch() as built:
        yield built
        folder.install(built, inputs)


@contextmanager
def work_folder(
    path: Path, fingerprint: str | None, keep_strays: bool = False, durable: bool = True
) -> Iterator[Path]:
    """As `result_folder`, for a step under work/. Its earlier files go first, to make room.

    The receipt tells later runs that the folder is whole, and what it was made from.
    """
    folder = OwnedFolder(path)
    folder.remove(list(folder.files))
    with folder.scratch() as built:
        yield built
        write_json(built / RECEIPT, {"fingerprint": fingerprint, "noted": True}, durable=False)
        folder.install(built, keep_strays=keep_strays, durable=durable)


@contextmanager
def new_files(folder: Path, stage: str) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files join our others in `folder`."""
    owned = OwnedFolder(folder, stage)
    with owned.scratch() as built:
        yield built
        names = os.listdir(built)
        owned.require_free(names)
        for name in sorted(names, key=lambda name: name in _SEALS):
            owned.put(built / name)


def discard(*paths: Path) -> None:
    """Delete unfinished work, which must lie in a `.tensormill/`. Links are not followed."""
    for path in paths:
        if PRIVATE not in path.parts:
            raise ValueError(f"{path} is outside {PRIVATE}, so only its record can remove it")
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def reset_folder(path: Path) -> None:
    """For a folder that another program fills for us: empty it, if we made it for that."""
    mark = path / PRIVATE / "whole-folder"
    if mark.exists():
        shutil.rmtree(path)
    elif path.exists() and os.listdir(path):
        raise UserError(f"{path} was not made by tensormill, or not finished. Move it away.")
    mark.parent.mkdir(parents=True)
    mark.touch()


def entries(folder: Path, name: str = "") -> Iterator[str]:
    """`name` and all below it, as paths inside `folder`. Links are not followed."""
    path = os.path.join(folder, name)
    if name and (os.path.islink(path) or not os.path.isdir(path)):
        if os.path.lexists(path):
            yield name
        return
    prefix = f"{name}/" if name else ""
    if prefix:
        yield prefix
    with os.scandir(path) as listing:
        for entry in listing:
            if entry.is_dir(follow_symlinks=False):
                yield from entries(folder, prefix + entry.name)
            else:
                yield prefix + entry.name


def _parents(name: str) -> list[str]:
    """The outermost first."""
    return [name[: index + 1] for index, character in enumerate(name) if character == "/"]


def _merge_digests(files: dict[str, str], more: Files) -> None:
    both = {
        name: f"{files[name]} {more[name]}"
        for name in files.keys() & more.keys()
        if files[name] != ANY_CONTENT and more[name] != ANY_CONTENT
    }
    files.update(more)
    files.update(both)


def _move_tree(source: Path, target: Path) -> None:
    if source.is_dir() and not source.is_symlink() and target.is_dir():
        for name in os.listdir(source):
            _move_tree(source / name, target / name)
    else:
        source.replace(target)
