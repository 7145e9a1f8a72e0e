"""Publishing a folder, the manifest last. Nothing is deleted, or replaced unasked."""

import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from tensormill.core.atomic import FOLDER_MODE, PARTIAL_SUFFIX, plain_file_opener
from tensormill.core.console import say
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.disk import flush, require_room
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.upgrade import there_in_an_earlier_form
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.publish.outgoing import Outgoing, blocks_of, changed_while_sent, names_in
from tensormill.sources.remote.address import is_bucket
from tensormill.sources.remote.retry_policy import Meter, RetryPolicy
from tensormill.sources.remote.settings import Storage

# Nothing is ever deleted, so this stands in for the manifest of a result that is being replaced.
_WITHDRAWN = b'{"unfinished": "This result is being replaced. Publish it again to finish."}\n'


class ConflictError(UserError):
    """The destination has other files under the same names. Nothing was sent."""


@dataclass(frozen=True)
class Published:
    uploaded: int
    skipped: int
    replaced: int
    size: int


class _Destination(Protocol):
    retry_policy: RetryPolicy

    def taken(self, names: Collection[str]) -> set[str]: ...

    def holds(self, file: Outgoing) -> bool:
        """Whether what has taken its name is the same."""

    def start_of(self, name: str, size: int) -> bytes: ...

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        """Each file appears whole or not at all, and is checked."""


def check_destination(destination: str, storage: Storage) -> bool:
    """Raise if it cannot be reached, and return whether it holds a finished result."""
    target = _open(destination, storage)
    return _is_finished(target, target.taken({MANIFEST}))


def publish(
    folder: Path,
    destination: str,
    storage: Storage,
    *,
    complete: bool = True,
    replace: bool = False,
) -> Published:
    """Without `complete`, as for a failed run, the manifest stays behind."""
    require_existing(folder)
    _require_apart(folder, destination)
    promised = Manifest.read(folder).outputs if complete else {}
    target = _open(destination, storage)
    names = [name for name in names_in(folder) if complete or name != MANIFEST]
    taken = target.taken({*names, MANIFEST})
    finished = _is_finished(target, taken)
    if not finished:
        taken.discard(MANIFEST)
    files, same = _compared(folder, names, promised, target, taken)
    _require_as_promised(folder, files, promised)
    if finished and complete and MANIFEST not in same:
        sha256s = {file.name: file.sha256 for file in files}
        same |= there_in_an_earlier_form(folder, sha256s, target.start_of)

    due = [file for file in files if file.name not in same]
    different = [file.name for file in due if file.name in taken]
    # Later steps add to a result's report, so a newer one of the same result is no conflict.
    conflicts = [name for name in different if name != REPORT or MANIFEST not in same]
    if due and finished and not complete:
        raise ConflictError(
            f"{destination} holds a finished result, which an unfinished one must not be mixed "
            "with. Name another destination."
        )
    if conflicts and not replace:
        raise ConflictError(
            f"{destination} already has {counted(len(conflicts), 'file')} with other content. "
            "Name another destination, or ask for these to be replaced:",
            conflicts,
        )
    if different:
        say(f"{destination}: replacing {examples(different, 8)}")
    meter = Meter(f"publish {destination}", sum(file.size for file in due))
    is_withdrawn = finished and bool(conflicts)
    if is_withdrawn:
        _withdraw_manifest(target)
    _send_with_manifest_last(target, due, meter)
    if is_withdrawn and MANIFEST in same:
        target.send([file for file in files if file.name == MANIFEST], meter)
    account = f"{destination}: sent {counted(len(due), 'file')}, {byte_size(meter.bytes)}"
    if same:
        account += f"; {len(same):,} there already"
    if not complete:
        account += ". It has no manifest, so it is not marked complete"
    say(account)
    return Published(
        uploaded=len(due), skipped=len(same), replaced=len(different), size=meter.bytes
    )


def _send_with_manifest_last(target: _Destination, files: list[Outgoing], meter: Meter) -> None:
    others = [file for file in files if file.name != MANIFEST]
    manifest = [file for file in files if file.name == MANIFEST]
    for batch in (others, manifest):
        if batch:
            target.send(batch, meter)


def _withdraw_manifest(target: _Destination) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        note = Path(scratch, MANIFEST)
        note.write_bytes(_WITHDRAWN)
        target.send([Outgoing.read(MANIFEST, note)], Meter(MANIFEST, total=0))


def _open(destination: str, storage: Storage) -> _Destination:
    if not is_remote(destination):
        return ToFolder(local_path(destination), storage)
    url = Location.of(destination).url
    if not is_bucket(url):
        raise UserError(f"{url} cannot be written to. Use s3://, obs:// or a folder.")
    if storage.offline:
        raise UserError(f"{url} cannot be written to, since storage.offline is set. Remove that.")
    from tensormill.sources.publish.to_bucket import ToBucket  # botocore is slow to load

    return ToBucket(url, storage)


def _is_finished(target: _Destination, taken: set[str]) -> bool:
    return MANIFEST in taken and target.start_of(MANIFEST, len(_WITHDRAWN)) != _WITHDRAWN


def _compared(
    folder: Path,
    names: list[str],
    promised: Mapping[str, str],
    target: _Destination,
    taken: set[str],
) -> tuple[list[Outgoing], set[str]]:
    """Every file, and the names of those that are there already."""
    files = {}
    same = set()
    size = sum(os.path.getsize(f"{folder}/{name}") for name in names)
    meter = Meter(f"hash {folder}", size)

    def compare(name: str) -> None:
        file = Outgoing.read(name, folder / name, promised.get(name))
        files[name] = file
        if name in taken and target.holds(file):
            same.add(name)
        meter.add(file.size)

    target.retry_policy.for_each(compare, names)
    return [files[name] for name in names], same


def _require_as_promised(folder: Path, files: list[Outgoing], promised: Mapping[str, str]) -> None:
    found = {file.name: file.is_as_promised for file in files}
    wrong = [name for name in promised if not found.get(name)]
    if wrong:
        raise UserError(
            f"{folder} differs from its manifest in {counted(len(wrong), 'file')}, so it was not "
            "published. Make it again:",
            [f"{'changed' if name in found else 'missing'}: {name}" for name in wrong],
        )


def _require_apart(folder: Path, destination: str) -> None:
    if not folder.is_dir():
        raise UserError(f"{folder} is a file. Name a result's folder to publish.")
    real = Path(os.path.realpath(local_path(destination)))
    if not is_remote(destination) and real.is_relative_to(os.path.realpath(folder)):
        raise UserError(f"{destination} lies in {folder} itself. Publish to somewhere else.")


class ToFolder:
    def __init__(self, folder: Path, storage: Storage) -> None:
        self._folder = folder
        self.retry_policy = RetryPolicy(storage, str(folder))
        self._nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not self._nearest.is_dir():
            raise UserError(f"{self._nearest} is a file. Name a folder to publish to.")
        if not os.access(self._nearest, os.W_OK | os.X_OK):
            raise UserError(f"{self._nearest} cannot be written. Check its permissions.")

    def taken(self, names: Collection[str]) -> set[str]:
        return {name for name in names if os.path.lexists(self._folder / name)}

    def holds(self, file: Outgoing) -> bool:
        path = self._folder / file.name
        return (
            path.is_file() and path.stat().st_size == file.size and file_digest(path) == file.sha256
        )

    def start_of(self, name: str, size: int) -> bytes:
        with (self._folder / name).open("rb") as file:
            return file.read(size)

    def send(self, files: Sequence[Outgoing], meter: Meter) -> None:
        size = sum(file.size for file in files)
        require_room(self._nearest, size, f"Publishing to {self._folder}")
        self.retry_policy.for_each(partial(self._copy, meter), files)
        # Each copy is flushed, but its name must be stored too before the manifest's is.
        top = self._nearest.absolute()
        folders = {up for file in files for up in (self._folder.absolute() / file.name).parents}
        for folder in folders:
            if folder.is_relative_to(top) and os.access(folder, os.R_OK):
                flush(folder)

    def _copy(self, meter: Meter, file: Outgoing) -> None:
        target = self._folder / file.name
        target.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        # The file's own name may be too long to add to.
        aside = target.with_name(f".{value_digest(target.name)[:16]}{PARTIAL_SUFFIX}")
        try:
            with open(aside, "wb", opener=plain_file_opener) as copy:
                for block in blocks_of(file.path, range(file.size)):
                    self.retry_policy.check()
                    meter.add(copy.write(block))
                copy.flush()
                os.fsync(copy.fileno())
            if file_digest(aside) != file.sha256:
                raise changed_while_sent(file.path)
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
