"""The state of each configured result, for `tensormill status`.

The command starts a dry run, so that "current" means just that a run would leave the result alone.
Why one is stale or has failed comes from a record that each run leaves in .snakemake/.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.config.model import Config
from tensormill.core.console import ERROR_PREFIX
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.phrases import examples
from tensormill.core.records import read_json, write_json
from tensormill.core.verify import files_in
from tensormill.plan.causes import parts, what_changed
from tensormill.plan.headlines import headline
from tensormill.plan.markers import guard_outputs
from tensormill.plan.results import Planned
from tensormill.plan.step import Step
from tensormill.version import __version__

ANSWER_FILE = "TENSORMILL_STATUS_FILE"  # the variable by which the command asks
CURRENT, STALE, FAILED, NOT_MADE = "current", "stale", "failed", "not made"
_RECORDS = Path(".snakemake", "tensormill")
_DAMAGE = {  # what a step's `is_damaged` means, by its target
    "prep_bin": "a file in bin/ was edited, added or deleted",
    "ocr": "a file that its config names has changed",
    "train": "its code has changed",
}
State = tuple[str, str | None]  # with its reason


class Status:
    def __init__(self, config: Config, results: Callable[[], list[Planned]]) -> None:
        self._config, self.results = config, results
        self.is_asked = ANSWER_FILE in os.environ
        self._states: dict[Path, State] = {}

    def seemingly_current(self) -> list[str]:
        """The dry run's targets. Only Snakemake knows whether an input will be made again."""
        self._states = {one.manifest: self._state(one) for one in self.results()}
        return [str(path) for path, (state, _) in self._states.items() if state == CURRENT]

    def answer(self, due: Collection[Path]) -> None:
        """`due` has the outputs of the jobs that the dry run would start."""
        if self.is_asked and len(self._states) == len(self.results()):
            rows = [self._row(one, one.manifest in due) for one in self.results()]
            write_json(Path(os.environ[ANSWER_FILE]), {"results": rows}, durable=False)

    def record(self, asked: Collection[Path], errors: Mapping[Path, str]) -> None:
        """After a run. `errors` has the outputs that a failed job has kept from being made."""
        for result in (one for one in self.results() if one.manifest in asked):
            step, before = result.step(), _read_record(result)
            record = dict(before)
            if result.manifest in errors:
                error = errors[result.manifest].removeprefix(ERROR_PREFIX).removesuffix(":")
                record["failed"] = {"fingerprint": step.fingerprint, "error": error}
            elif before.get("fingerprint") == step.fingerprint and "failed" not in before:
                continue  # a manifest may list a million files
            elif (manifest := _manifest(result)) and manifest.fingerprint == step.fingerprint:
                record = {"fingerprint": step.fingerprint, "parts": parts(step, self._sources)}
            if record != before:
                write_json(_record_path(result), record, durable=False)

    def _row(self, result: Planned, is_due: bool) -> dict[str, Any]:
        (state, reason), found = self._states[result.manifest], headline(result.folder)
        if state == CURRENT and is_due:
            state, reason = _failure(result) or (STALE, "one of its inputs will be made again")
        elif state == CURRENT and found and found.failures:
            state, reason = FAILED, "; ".join(found.failures)
        return {
            "path": str(result.folder),
            "target": result.target,
            "state": state,
            "reason": reason,
            "headline": found.text if found else None,
            "figures": found.figures if found else {},
            "warnings": found.warnings if found else [],
        }

    def _state(self, result: Planned) -> State:
        try:
            step = result.step()
            guard_outputs(step, None)
            if result.manifest.exists() and not step.is_stale:
                return CURRENT, None
        except (UserError, OSError) as error:  # it would stop a run, but not the other lines here
            return FAILED, " ".join(str(error).split())
        if failure := _failure(result):
            return failure
        return (STALE, self._why(result, step)) if result.manifest.exists() else (NOT_MADE, None)

    def _why(self, result: Planned, step: Step) -> str:
        if not (manifest := _manifest(result)):
            return f"its {result.manifest.name} cannot be read"
        if manifest.fingerprint == step.fingerprint:
            missing = sorted({*manifest.outputs, *step.other_outputs} - files_in(result.folder))
            damage = _DAMAGE.get(result.target, "it is damaged")
            return f"it has lost {examples(missing)}" if missing else damage
        record = _read_record(result)
        if record.get("fingerprint", "") == manifest.fingerprint and (
            changed := what_changed(record.get("parts", {}), parts(step, self._sources))
        ):
            return changed
        if manifest.fingerprint is None:
            return "a one-off command made it, not the workflow"
        if manifest.tensormill != __version__:
            return f"tensormill {manifest.tensormill} made it"
        return "its settings, its inputs or tensormill's code have changed"

    @cached_property
    def _sources(self) -> dict[str, str]:
        return {one.staged_name(): one.url for _, one in self._config.locations()}


def _failure(result: Planned) -> State | None:
    """The last try's, unless something has changed since that may have mended it."""
    with suppress(LookupError, TypeError):
        failed = _read_record(result)["failed"]
        if failed["fingerprint"] == result.step().fingerprint:
            return FAILED, failed["error"]
    return None


def _manifest(result: Planned) -> Manifest | None:
    with suppress(UserError, OSError):
        return Manifest.read(result.folder)
    return None


def _record_path(result: Planned) -> Path:
    names = (part for part in result.folder.parts if part not in ("/", ".."))
    return _RECORDS.joinpath(*names, "status.json")


def _read_record(result: Planned) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(read_json(_record_path(result)))
    return {}
