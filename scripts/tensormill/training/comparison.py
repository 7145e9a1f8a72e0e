"""How a training differs from an earlier run, and which changes a run's own command has made."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.junk_files import PRIVATE
from tensormill.core.masking import is_masked_form, possible_secrets
from tensormill.core.phrases import examples
from tensormill.core.records import read_records, write_records
from tensormill.sources.staged import note_if_edited
from tensormill.training import upgrade
from tensormill.training.code import DigestCache, Digests, edits, is_source_or_settings
from tensormill.training.dataset import TrainingData
from tensormill.training.definition import Training
from tensormill.training.inputs import TrainingInput
from tensormill.training.runs import TrainingRun

_ADDED = f"{PRIVATE}/added-to-data.jsonl"  # by any run; there may be one for each sample


class RunComparison:
    """Compares `training`, as it is before its command starts, with the runs in `home`."""

    def __init__(
        self, training: Training, home: Path, *, without_staged_code: bool = False
    ) -> None:
        """The plan leaves out staged code, which may not be there yet, and has a fingerprint."""
        self._training = training
        self._cache = DigestCache(home, "named")  # a command may name a large checkpoint
        self._left_out = {
            label
            for label, given in training.code.items()
            if without_staged_code and given.kind != "path"
        }
        self._code_files = training.code_files(self._left_out)

    def inputs(self) -> dict[str, Any]:
        """What a new run records, for later comparisons."""
        dataset = self._training.dataset
        python_path = os.environ.get("PYTHONPATH", "")
        return {
            "data": dataset.record() if dataset else None,
            "code": self._code,
            "named": self._named_digests(python_path, self._code_files),
            "python_path": python_path,
            "results": self._training.result_digests(),
        }

    def differences(self, run: TrainingRun) -> Iterator[str]:
        """The cheapest comparisons come first."""
        if not self._has_command_of(run):
            yield "`command`"
        settings = self._training.settings()
        for key in ("cwd", "conda", "collect", "env"):
            if settings[key] != run.settings.get(key):
                yield f"`{key}`"
        now = self._training.result_digests()
        then = run.inputs["results"]
        for name in now | then:
            given = self._training.inputs.get(name)
            if now.get(name) != then.get(name) and not _is_only_restated(
                run, given, then.get(name)
            ):
                yield f"the input {name}"
        edited = self.edited_files(run)
        if edited:
            yield f"the code ({examples(edited)})"
        if not self._has_data_of(run):
            yield "the data"

    def edited_files(self, run: TrainingRun) -> list[str]:
        """Of the code, and of the files that the command names."""
        # With the run's own PYTHONPATH, so that starting from another shell changes nothing.
        named = self._named_digests(run.inputs.get("python_path", ""), self._code_files)
        named_then = run.inputs.get("named")
        if named_then is None:
            named_then = upgrade.named_files_of(run, named)
        written = run.written_among_code
        # A log that the command rewrites may be another training's too.
        outputs = {
            name
            for name in named_then.keys() & written.keys()
            if named_then[name] != written[name] and not is_source_or_settings(name)
        }
        edited = edits(self._code | named, run.inputs["code"] | named_then, written)
        return [
            name
            for name in edited
            if name not in outputs and name.partition("/")[0] not in self._left_out
        ]

    def note_side_effects(self, run: TrainingRun, earlier_runs: Sequence[TrainingRun]) -> None:
        """Caches and logs that a command leaves among its inputs must not start it again."""
        at_start = run.inputs["code"] | run.inputs["named"]
        code_files = self._training.code_files()
        at_end = {name: file_digest(path) for name, path in code_files.items()}
        at_end |= self._named_digests(run.inputs["python_path"], code_files)
        run.written_among_code = _written_by_command(at_start, at_end, earlier_runs)
        run.edited_meanwhile = edits(at_end, at_start, run.written_among_code)
        if run.edited_meanwhile:
            say(
                "The code changed during the run, so the next will train again: "
                f"{examples(run.edited_meanwhile)}. If the command writes that, delete it first."
            )
        if self._training.dataset:
            _note_data_changes(self._training.dataset, run)
        for given in (self._training.data, *self._training.code.values()):
            if given and given.kind == "staged" and note_if_edited(Path(given.folder)):
                say(f"The command changed files in {given.folder}, so that will be staged again.")

    @cached_property
    def _code(self) -> dict[str, str]:
        return {name: file_digest(path) for name, path in self._code_files.items()}

    def _named_digests(self, python_path: str, code_files: Mapping[str, Path]) -> dict[str, str]:
        in_code = {os.path.realpath(path) for path in code_files.values()}
        digests = {
            name: self._cache.digest(path)
            for name, path in self._training.named_files(python_path).items()
            if os.path.realpath(path) not in in_code
        }
        self._cache.save()
        return digests

    def _has_command_of(self, run: TrainingRun) -> bool:
        """What was masked then need not be what is masked now."""
        variables = {**os.environ, **self._training.env}
        secrets = possible_secrets(variables, run.settings.get("secrets", ()))
        recorded = run.settings.get("command", ())
        command = self._training.command
        return len(recorded) == len(command) and all(
            is_masked_form(shown, word, secrets)
            for shown, word in zip(recorded, command, strict=True)
        )

    def _has_data_of(self, run: TrainingRun) -> bool:
        dataset = self._training.dataset
        record = run.inputs["data"]
        if dataset is None or record is None:
            return dataset is None and record is None
        return dataset.is_same_as(record) or _is_only_restated(
            run, self._training.data, record["sha256"]
        )


def _is_only_restated(
    run: TrainingRun, given: TrainingInput | None, digest_then: str | None
) -> bool:
    if given is None or digest_then is None:
        return False
    return upgrade.is_only_restated(run, given, digest_then)


def _written_by_command(
    at_start: Digests, at_end: Digests, earlier_runs: Sequence[TrainingRun]
) -> dict[str, str]:
    """Nothing tells us who wrote a file, so any other change counts as somebody's edit.

    A file is the command's if it is new, if an earlier run wrote it, or if it has changed during
    two runs in a row.
    """
    known = {name for run in earlier_runs for name in run.written_among_code}
    for name in earlier_runs[-1].edited_meanwhile if earlier_runs else ():
        if at_start.get(name) != at_end.get(name) and not is_source_or_settings(name):
            known.add(name)
    return {name: at_end[name] for name in at_end if name not in at_start or name in known}


def _note_data_changes(data: TrainingData, run: TrainingRun) -> None:
    """The data as the run left it counts as the run's own only if no file was edited."""
    states = run.inputs["data"]["states"]
    if data.known_sha256:  # an unpacked archive or a result, which its digest stands for
        if data.state_now() not in states:
            say(f"{data.path} changed during the run. Other stages share it: do not write to it.")
        return
    record = run.folder.parent / _ADDED
    caches = {entry["name"] for entry in read_records(record)} if record.exists() else set()
    changes = data.changes(caches)
    if changes.added:
        write_records(record, ({"name": name} for name in sorted(caches.union(changes.added))))
    if changes.edited:
        say(
            f"{data.path} changed during the run, so the next will train again: "
            f"{examples(changes.edited)}. If that is a cache of the command's, delete it first."
        )
    elif changes.state not in states:
        states.append(changes.state)
        added = f" It gained {examples(changes.added)}." if changes.added else ""
        say(f"{data.path} changed during the run. This is put down to the command.{added}")
