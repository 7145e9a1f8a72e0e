"""Refusing a device's results that were made from other tensors than the export now holds.

Results do not say what the device was fed. But if a file is the very one that was scored before,
and its sample's tensor has changed since, the device has not seen the new tensor. Only contents
count, since a board's clock is often wrong.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.records import read_records, write_records
from tensormill.core.upgrade import earlier_scorings
from tensormill.scoring.lazy import Export
from tensormill.scoring.outputs import OutputsRecord

# In a score's result, so that it outlives work/. The first record names the export.
_HISTORY = Path(PRIVATE, "scored-files.jsonl")
_VERSIONS_KEPT = 8  # of each file
_CODE_LENGTH = 12


class SeenFile(NamedTuple):
    name: str
    checksum: str
    row: int  # of its sample


# For a file's name: the checksum and the tensor of each of its versions, the oldest first.
_History = dict[str, list[list[str]]]


def require_same_tensors(
    export: Export,
    record: OutputsRecord,
    files: Sequence[SeenFile],
    result: Path,
    accept: str | None,
) -> None:
    """`result` is the folder of the score."""
    own = _read_history(result)
    # A score may have been renamed, so the other scores of this export count too.
    siblings = [folder for folder in result.parent.glob("*") if folder != result]
    histories = [own] + [_read_history(folder, only_of=export) for folder in siblings]

    stale = []
    is_any_known = False
    for file in files:
        tensors_then = {
            tensor
            for history in histories
            for checksum, tensor in history.get(file.name, ())
            if checksum == file.checksum
        }
        is_any_known = is_any_known or bool(tensors_then)
        tensor_now = (_tensor(version, file.row) for version in _versions(export))
        if tensors_then and tensors_then.isdisjoint(tensor_now):
            stale.append(file)
    if not is_any_known and _was_scored_with_other_tensors(export, record, result, siblings):
        stale = list(files)

    if stale:
        _require_accepted(export, record, stale, len(files), result, accept)
    elif accept:
        say(f"{record.origin}: no result is known to be of other tensors, so `accept` can go.")
    _write_history(result, export, own, sorted(set(files) - set(stale)))


def _require_accepted(
    export: Export,
    record: OutputsRecord,
    stale: Sequence[SeenFile],
    total: int,
    result: Path,
    accept: str | None,
) -> None:
    code = export.tensors_digest[:_CODE_LENGTH]
    if not any(accept == version.tensors_digest[:_CODE_LENGTH] for version in _versions(export)):
        raise UserError(
            f"{export.folder} has changed since the results in {record.origin} were first scored, "
            f"and {len(stale):,} of those {total:,} have not. Run the device on the new tensors. "
            f"If it has seen them, pass `--accept {code}` to `tensormill score`, or in a config "
            f'add `accept: "{code}"` to scores.{result.name}. The old results are:',
            [file.name for file in stale],
        )
    say(f"{record.origin}: taken to be of the new tensors, as `accept` says.")


def _versions(export: Export) -> Iterator[Export]:
    """The second is slow to work out, and is needed only if the first matches no record."""
    yield export
    yield export.in_version_1


def _tensor(export: Export, row: int) -> str:
    """A short digest of all the inputs of one sample."""
    sample = export.samples[row]
    outputs = export.manifest.outputs
    return "".join(outputs[export.file(sample, name)][:_CODE_LENGTH] for name in export.dtypes)


def _read_history(result: Path, only_of: Export | None = None) -> _History:
    with suppress(OSError, ValueError, LookupError, TypeError, StopIteration):
        records = read_records(result / _HISTORY)
        folder = next(records)["export"]
        if only_of is None or folder == str(only_of.folder):
            return {record["file"]: record["seen"] for record in records}
    return {}


def _write_history(
    result: Path, export: Export, earlier: _History, files: Sequence[SeenFile]
) -> None:
    history: _History = defaultdict(list, earlier)
    for file in files:
        now = [file.checksum, _tensor(export, file.row)]
        others = [version for version in history[file.name] if version != now]
        history[file.name] = [*others, now][-_VERSIONS_KEPT:]
    records = [{"file": name, "seen": versions} for name, versions in history.items()]
    write_records(result / _HISTORY, [{"export": str(export.folder)}, *records])


def _was_scored_with_other_tensors(
    export: Export, record: OutputsRecord, result: Path, siblings: Sequence[Path]
) -> bool:
    """By what earlier releases stored, which was one digest of all the results."""
    tensors_then = {
        tensors
        for folder in (result, *siblings)
        for results, scored_export, tensors in earlier_scorings(
            folder, (folder / _HISTORY).exists()
        )
        if results == record.sha256 and (folder == result or scored_export == str(export.folder))
    }
    now = (
        digest
        for version in _versions(export)
        for digest in (version.tensors_digest, version.identity)
    )
    return bool(tensors_then) and tensors_then.isdisjoint(now)
