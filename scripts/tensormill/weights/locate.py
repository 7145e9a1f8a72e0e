"""From any way of pointing at a checkpoint to its files. Planning uses this too, so no NumPy."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import is_junk
from tensormill.core.natural import natural_key
from tensormill.core.phrases import counted, examples
from tensormill.core.text import read_text
from tensormill.sources.limits import MAX_FOLDER_DEPTH, SourceLimits
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.remote.address import is_bucket
from tensormill.sources.sniff import HEAD_BYTES, archive_kind, is_archive_name
from tensormill.sources.staged import FILES, Staged, data_root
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
from tensormill.weights.requests import ConvertRequest, WeightsLocation

_Lister = Callable[[Path, list[str]], list[Checkpoint]]

_SAVED_MODEL = ("saved_model.pb", "saved_model.pbtxt")
_ONE_OF_ITS_FILES = re.compile(r"(?s)(.*[^/])\.(index|meta|data-\d{5}-of-\d{5})")


def part_to_stage(location: Location) -> Location | None:
    """None for a checkpoint that is read where it is. One file in a bucket stands for them all."""
    if not is_remote(location.url):
        return location if needs_staging(local_path(location.url), location.sha256) else None
    match = _ONE_OF_ITS_FILES.fullmatch(location.url)
    if match and (location.sha256 or not is_bucket(location.url)):
        raise UserError(
            f"{location.url} is only one of a checkpoint's files. Name their folder, with no "
            "sha256, or an archive."
        )
    return replace(location, url=match[1]) if match else location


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
    for checkpoint in beside:
        is_its_graph = path.name == f"{checkpoint.path.name}.meta"
        if path == checkpoint.path or path in checkpoint.files or is_its_graph:
            return checkpoint
    if path.is_dir():
        listers = [checkpoints_in, weight_files_in]
        if is_target:
            listers.reverse()
        return _only_one_in(path, listers, avoid, max_entries)
    if path.name in (STATE_FILE, *_SAVED_MODEL) and path.exists():
        return _only_one_in(path.parent, [checkpoints_in], avoid, max_entries)
    if not path.exists() and beside:
        names = sorted((checkpoint.path.name for checkpoint in beside), key=natural_key)
        raise UserError(f"{path} does not exist. Name one that does: {examples(names, 8)}.")
    require_existing(path)
    if not path.is_file():
        raise UserError(f"{path} is a pipe or a device. Save its data to a file, and name that.")
    return one_file(path)


def _beside(path: Path) -> list[Checkpoint]:
    if not path.parent.is_dir() or (path.is_dir() and not os.path.exists(f"{path}{INDEX}")):
        return []
    with os.scandir(path.parent) as entries:
        names = [entry.name for entry in entries if not is_folder(entry)]
    return checkpoints_in(path.parent, names)


def _only_one_in(
    folder: Path, listers: Sequence[_Lister], avoid: Collection[Path], max_entries: int
) -> Checkpoint:
    found: list[Checkpoint] = []
    for lister in listers:
        found = _FolderSearch(lister, [*avoid, folder], max_entries).under(folder)
        if found:
            break
    if len(found) > 1:
        shared = [note for note in found[0].notes if all(note in other.notes for other in found)]
        names = [str(checkpoint.path.relative_to(folder)) for checkpoint in found]
        raise UserError(
            f"{folder} holds {counted(len(found), 'checkpoint')}. "
            + "".join(f"{note} " for note in shared)
            + "Name one of these, as the source or with `inside`:",
            sorted(names, key=natural_key),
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


class _FolderSearch:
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
    if any(checkpoint.path == state for checkpoint in found):  # a V1 file may have that name
        return found
    try:
        named = _latest_in(state)
    except UserError as error:
        return [replace(checkpoint, notes=(error.message,)) for checkpoint in found]
    agreement = {checkpoint: _shared_ending(named, checkpoint.path.parts) for checkpoint in found}
    best = max(agreement.values(), default=0)
    if not best:
        note = f"{state} names {named[-1] if named else 'nothing'}, which is not there."
        return [replace(checkpoint, notes=(note,)) for checkpoint in found]
    chosen = [checkpoint for checkpoint in found if agreement[checkpoint] == best]
    if len(chosen) == 1 and len(found) > 1:
        note = f"{state} names {named[-1]}, so of {len(found):,} checkpoints that one is taken."
        return [replace(chosen[0], notes=(note,))]
    return chosen


def _shared_ending(first: Sequence[str], second: Sequence[str]) -> int:
    """How many of their last parts two paths share."""
    count = 0
    for ours, theirs in zip(reversed(first), reversed(second), strict=False):
        if ours != theirs:
            break
        count += 1
    return count


STATE_FILE = "checkpoint"  # the text file in which TensorFlow notes its latest save
_MAX_STATE_BYTES = 10_000_000
_LATEST = re.compile(
    r"(?m)^[^\S\n]*model_checkpoint_path[^\S\n]*[:\uff1a][^\S\n]*"
    r"""(?:"((?:\\.|[^"\\\n])*+)"|'((?:\\.|[^'\\\n])*+)'|\u201c([^\u201d\n]*+)\u201d|(\S+))"""
)
_ESCAPE = re.compile(rb"""\\(?:([23][0-7]{2})|([\\"']))""")


def _latest_in(path: Path) -> list[str]:
    """The parts of the prefix that a state file names."""
    named = {"".join(forms) for forms in _LATEST.findall(read_text(path, _MAX_STATE_BYTES))}
    if len(named) != 1:
        count = "more than one" if named else "no"
        raise UserError(f"{path} has {count} model_checkpoint_path line.")
    text = named.pop()
    # Only what TensorFlow itself escapes in a path: after an edit, `\n` may start a folder's name.
    plain = _ESCAPE.sub(_unescaped, text.encode())
    try:
        text = plain.decode()
    except UnicodeDecodeError:
        if "\\\\" in text or "/" in text:  # otherwise it is a Windows path, as a person typed it
            text = plain.decode(errors="surrogateescape")
    return [part for part in re.split(r"[/\\]", text.strip()) if part not in ("", ".")]


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, character = escape.groups()
    return character or bytes([int(octal, 8)])


@dataclass(frozen=True)
class CheckpointSource:
    """A checkpoint where it is, or in an archive or a download that was staged."""

    path: Path
    inside: str | None = None
    staged: Path | None = None
    avoid: Collection[Path] = ()
    max_entries: int = SourceLimits.entries
    is_target: bool = False  # whether `like` names it

    def checkpoint(self) -> Checkpoint:
        start = self.path
        if self.staged and Staged.read(self.staged).kind == "file":
            [start] = (self.staged / FILES).iterdir()
        elif self.staged:
            start = data_root(self.staged)
            # `inside` may be a prefix, which is no file, and may start with the top folder.
            first = (self.inside or "").partition("/")[0]
            if first and (self.staged / FILES / first).exists():
                start = self.staged / FILES
        if self.inside and start.is_file():
            raise UserError(f"{start} is no folder or archive, so it has no `inside`. Remove that.")
        found = locate(start / (self.inside or ""), self.avoid, self.max_entries, self.is_target)
        return replace(found, notes=tuple(map(self.as_typed, found.notes)))

    @contextmanager
    def opened(self) -> Iterator[Checkpoint]:
        """Errors in the block name an archive's files by the archive, not by their copies."""
        try:
            checkpoint = self.checkpoint()
            say(*checkpoint.notes)
            yield checkpoint
        except UserError as error:
            raise UserError(self.as_typed(error.message), error.items) from None

    def as_typed(self, text: str) -> str:
        if self.staged is None:
            return text
        staged = Staged.read(self.staged)
        copy = staged.top(self.staged)
        if staged.kind == "file":
            [copy] = copy.iterdir()
        elif staged.copy and (copy / f"{staged.origin.rpartition('/')[2]}{INDEX}").exists():
            return text.replace(str(copy), staged.origin.rpartition("/")[0])  # it named a prefix
        return text.replace(str(copy), staged.origin.rstrip("/"))

    def origin(self) -> str:
        return Staged.read(self.staged).origin if self.staged else str(self.path)

    def sha256(self) -> str | None:
        return Staged.read(self.staged).sha256 if self.staged else None


def sources_of(request: ConvertRequest) -> tuple[CheckpointSource, CheckpointSource | None]:
    """Where to find the checkpoint to convert, and the target's if `like` is given."""

    def source(location: WeightsLocation, staged: Path | None, is_target: bool) -> CheckpointSource:
        return CheckpointSource(
            path=local_path(location.url),
            inside=location.inside,
            staged=staged,
            avoid=request.avoid,
            max_entries=request.max_entries,
            is_target=is_target,
        )

    ours = source(request.options.source, request.staged_source, is_target=False)
    if request.options.like is None:
        return ours, None
    return ours, source(request.options.like, request.staged_like, is_target=True)
