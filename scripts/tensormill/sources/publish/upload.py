"""Publishing a folder, the manifest last. Nothing is deleted, or replaced unasked."""

import json
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST, REPORT, Manifest
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.sources.location import Location, is_remote, local_path, require_existing
from tensormill.sources.publish.outgoing import Outgoing, names_in
from tensormill.sources.publish.to_folder import ToFolder
from tensormill.sources.remote.address import is_bucket
from tensormill.sources.remote.meter import Meter
from tensormill.sources.remote.retry_policy import RetryPolicy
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
    files, same = _compared(folder, names, target, taken)
    _require_as_promised(folder, files, promised)
    if finished and complete and MANIFEST not in same:
        same |= _there_in_an_earlier_form(target, folder, names)

    due = [file for file in files if file.name not in same]
    different = [file.name for file in due if file.name in taken]
    if due and finished and not complete:
        raise ConflictError(
            f"{destination} holds a finished result, which an unfinished one must not be mixed "
            "with. Name another destination."
        )
    # Later steps add to a result's report, so a newer one of the same result is no conflict.
    conflicts = [name for name in different if name != REPORT or MANIFEST not in same]
    if conflicts and not replace:
        raise ConflictError(
            f"{destination} already has {counted(len(conflicts), 'file')} with other content. "
            "Name another destination, or ask for these to be replaced:",
            conflicts,
        )
    if different:
        say(f"{destination}: replacing {examples(different, 8)}")
    meter = Meter(f"publish {destination}", sum(file.size for file in due))
    _send(target, due, files, finished and bool(conflicts), meter)
    there = f"; {len(same):,} there already" if same else ""
    state = "" if complete else ". It has no manifest, so it is not marked complete"
    say(f"{destination}: sent {counted(len(due), 'file')}, {byte_size(meter.bytes)}{there}{state}")
    return Published(len(due), len(same), len(different), meter.bytes)


def _send(
    target: _Destination, due: list[Outgoing], files: list[Outgoing], withdraw: bool, meter: Meter
) -> None:
    if withdraw:
        with tempfile.TemporaryDirectory() as scratch:
            (note := Path(scratch, MANIFEST)).write_bytes(_WITHDRAWN)
            target.send([Outgoing.read(MANIFEST, note)], Meter(MANIFEST, 0))
    first = [file for file in due if file.name != MANIFEST]
    last = [file for file in (files if withdraw else due) if file.name == MANIFEST]
    for batch in filter(None, (first, last)):
        target.send(batch, meter)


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


def _there_in_an_earlier_form(target: _Destination, folder: Path, names: list[str]) -> set[str]:
    """A result that is made again, as after an upgrade, may differ in its manifest alone. A score
    from before tasks also has fewer files and keys, and is the same if its predictions are."""
    ours = Manifest.read(folder)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        theirs = json.loads(target.start_of(MANIFEST, 2 * (folder / MANIFEST).stat().st_size))
        if theirs["outputs"] == ours.outputs:
            return {MANIFEST}
        if theirs["stage"] == ours.stage == "scores" and "task" not in theirs["summary"]:
            kept = theirs["outputs"].keys() - {"score.json"}
            if all(theirs["outputs"][name] == ours.outputs[name] for name in kept):
                return set(names)
    return set()


def _compared(
    folder: Path, names: list[str], target: _Destination, taken: set[str]
) -> tuple[list[Outgoing], set[str]]:
    """Every file, and the names of those that are there already."""
    files, same = {}, set()
    size = sum(os.path.getsize(f"{folder}/{name}") for name in names)
    meter = Meter(f"hash {folder}", size)

    def compare(name: str) -> None:
        files[name] = file = Outgoing.read(name, folder / name)
        if name in taken and target.holds(file):
            same.add(name)
        meter.add(file.size)

    target.retry_policy.for_each(compare, names)
    return [files[name] for name in names], same


def _require_as_promised(folder: Path, files: list[Outgoing], promised: Mapping[str, str]) -> None:
    found = {file.name: file.sha256 for file in files}
    if wrong := [name for name, digest in promised.items() if found.get(name) != digest]:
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
