"""Refusing a device's results that were made from other tensors than the export now holds.

Results do not say what the device was fed. But if they are the very ones that were scored before,
and the tensors have changed since, the device has not seen the new tensors.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.manifest import Manifest
from tensormill.core.records import read_json, read_records, write_records
from tensormill.exports.result import Export
from tensormill.scoring.proofs import OUTPUTS_RECORD

_HISTORY = Path(PRIVATE, "scored.jsonl")  # in a score's result, so that it outlives work/
_CODE_LENGTH = 12


def require_same_tensors(export: Export, outputs: Path, result: Path, accept: str | None) -> None:
    """`outputs` is the folder of the collected results, and `result` that of their score."""
    record = read_json(outputs / OUTPUTS_RECORD)
    now = {
        "results": record["sha256"],
        "export": str(export.folder),
        "tensors": export.tensors_digest,
    }
    # A score may have been renamed, so the other scores of this export count too.
    seen_with = {
        one["tensors"]
        for score in {result, *result.parent.glob("*")}
        for one in _history(score)
        if one["results"] == now["results"] and (score == result or one["export"] == now["export"])
    }
    code = now["tensors"][:_CODE_LENGTH]
    if seen_with and not seen_with & {export.tensors_digest, export.identity}:
        if accept != code:
            raise UserError(
                f"{export.folder} has changed since the results in {record['from']} were first "
                "scored, and they have not. Run the device on the new tensors. If it has seen "
                f'them, add `accept: "{code}"` to scores.{result.name}, or pass --accept.'
            )
        say(f"{record['from']}: taken to be of the new tensors, as `accept` says.")
    elif now not in (own := list(_history(result))):
        write_records(result / _HISTORY, [*own, now])


def _history(score: Path) -> Iterator[dict[str, Any]]:
    with suppress(OSError, ValueError, UserError, LookupError):
        if (score / _HISTORY).exists():
            yield from read_records(score / _HISTORY)
        elif (manifest := Manifest.read(score)).settings["outputs"]:  # scored before histories were
            export, results = manifest.inputs["export"], manifest.inputs["outputs"]
            yield {
                "results": results["sha256"],
                "export": export["path"],
                "tensors": export["sha256"],
            }
