"""The runner `command`: a vendor's own tool, run on the export."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from tensormill.core import placeholders
from tensormill.core.code_watcher import file_state
from tensormill.core.console import say
from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.masking import MASK, Masker, typed_secrets
from tensormill.core.named_files import named_files
from tensormill.core.natural import natural_key
from tensormill.core.ownership import discard
from tensormill.core.user_code import Dependencies, FileVersion
from tensormill.fields import CommandLine, listed
from tensormill.scoring.lazy import Export
from tensormill.scoring.outputs import Outputs, OutputsRecord
from tensormill.scoring.runners.base import OutputsSource, RunnerInputs
from tensormill.scoring.runners.board_options import BoardOptions
from tensormill.scoring.runners.device import DeviceRunner
from tensormill.scoring.runners.device_files import ResultFiles, find_results, result_digests
from tensormill.scoring.runners.device_here import run_here
from tensormill.scoring.runners.device_job import (
    MODEL,
    OF_THE_TENSORS,
    DeviceFile,
    DeviceJob,
)
from tensormill.scoring.runners.device_outputs import DeviceOutputs
from tensormill.scoring.runners.device_speed import with_reported_speed, without_summaries
from tensormill.scoring.runners.listed_texts import ListedOutputs, ListedTexts
from tensormill.scoring.runners.program import (
    DEPENDENCIES,
    INCOMPLETE,
    ProgramRunner,
    record_dependencies,
    with_model,
)
from tensormill.scoring.runners.program_run import ProgramRun

_SCRIPTS = (".py", ".sh", ".bash")
_LOGS = (".log", ".txt", ".csv", ".tsv", ".out", ".err")
_OUT = "out"  # in the job's folder
_KEYS_OF_A_BOARD = tuple(key for key in BoardOptions.model_fields if key != "host")
_HOW_IT_IS_SENT = ("host_dir", "host_space")


class CommandRunner(ProgramRunner, DeviceRunner):
    name = "command"
    untracked = frozenset(
        {*ProgramRunner.untracked, *DeviceRunner.Options.model_fields, *_HOW_IT_IS_SENT}
    )

    class Options(DeviceRunner.Options, BoardOptions, ProgramRunner.Options):
        command: CommandLine
        """A tool and its arguments, with {inputs}, {input_list} or {info}, {model} and {out}."""
        inputs: Annotated[
            tuple[str, ...], BeforeValidator(listed, json_schema_input_type=str | list[str])
        ] = ()
        """Which of the export's inputs the command gets, in the model's order. By default all."""

    options: Options

    def conflicts(self) -> Iterator[str]:
        yield from super().conflicts()
        options = self.options
        texts = [*options.command, *self.variables.values()]
        known = [*OF_THE_TENSORS, placeholders.OUT]
        if options.model:
            known.append(MODEL)
        yield from placeholders.mistakes(texts, known, optional=[MODEL])
        for name in placeholders.names_in(texts):
            if name not in known and name.lower().startswith(("input", placeholders.OUT, MODEL)):
                choices = ", ".join(f"{{{choice}}}" for choice in known)
                yield f"{{{name}}} is not a placeholder. There are {choices}"
        if options.model and not self._is_given_the_model(texts):
            yield (
                "the command does not use {model}, so the score might record another model than "
                "the one that ran. Put {model} in `command`, or in a variable of `env`"
            )
        for key in options.given():
            if key in _KEYS_OF_A_BOARD and not options.host:
                yield f"{key} is for a board. Add `host`, or remove it"
        if options.host and self.users_env:
            yield (
                "an env of this machine is no use on a `host`. Name the board's own program, or "
                "a script that sets it up, in `command`"
            )

    def _is_given_the_model(self, texts: Sequence[str]) -> bool:
        """A job sees `env` without its values, which the plan has checked."""
        return MODEL in placeholders.names_in(texts) or MASK.decode() in self.variables.values()

    @property
    def is_local(self) -> bool:
        return not self.options.host

    def secret_values(self, environment: Mapping[str, str]) -> set[str]:
        typed = [*self.options.command, self.options.host_setup or ""]
        return super().secret_values(environment) | typed_secrets(typed)

    def without_secrets(self, settings: dict[str, Any]) -> dict[str, Any]:
        masked = Masker(self.secret_values(os.environ)).text
        setup = self.options.host_setup
        return settings | {
            "command": list(map(masked, self.options.command)),
            "host_setup": setup and masked(setup),
        }

    def _named_files(self) -> list[Path]:
        """The scripts and settings that the command names, and what those import."""
        folders = self.variables.get("PYTHONPATH", "").split(os.pathsep)
        found = named_files(self.options.command, Path(), folders, self.variables)
        return list(map(Path, found))

    def write_outputs(self, inputs: RunnerInputs, out: Path) -> OutputsRecord:
        program = self.prepare_run(inputs)
        named = {file: file_digest(file) for file in self._named_files()}
        if not (inputs.result / DEPENDENCIES).exists():  # or `status` would forget a failure
            record_dependencies(inputs, _as_dependencies(named))
        job = self._job(inputs, program, list(named), out / _OUT)
        if self.is_local:
            model = self.model_path(inputs)
            run_here(job, program, model.parent if model else Path(), out)
        else:
            from tensormill.scoring.runners.board import run_on_board

            run_on_board(job, self.options)

        discard(job.kept)  # so that a forced run does run
        record = self._kept_results(job, program, inputs, out)
        record_dependencies(inputs, _as_dependencies(self._only_read(program.name, named)))
        return with_model(record, {file.path: file.digest for file in job.model_files})

    def _kept_results(
        self, job: DeviceJob, program: ProgramRun, inputs: RunnerInputs, out: Path
    ) -> OutputsRecord:
        origin = program.masked(self._tool())
        try:
            listed = self.listed_texts(out / _OUT, "{out}", inputs)
        except UserError as error:
            raise program.error(" ".join([error.message, *error.items[:3]])) from None
        if listed:
            if None in listed.of_rows:
                (out / INCOMPLETE).touch()
            listed.write(out)
            return listed.record(origin)
        files = _results(job, program, inputs, out / _OUT)
        if not all(map(any, files.of_rows)):
            (out / INCOMPLETE).touch()
        digest, _ = result_digests(origin, out / _OUT, files)
        record = OutputsRecord(origin=origin, sha256=digest, names=files.names)
        record = with_reported_speed(record, out / _OUT, files)
        without_summaries(files, record).write(out)
        return record

    def _only_read(self, score: str, before: Mapping[Path, str]) -> dict[Path, str]:
        """Of the files that the command names, a log that has changed as it ran is its own."""
        read = {}
        for file, digest in before.items():
            if not file.is_file():  # a temporary one, which the command has removed
                continue
            if file_digest(file) == digest:
                read[file] = digest
            elif self.is_local and file.suffix in _LOGS:
                say(f"{score}: {file} changed while the command ran, so it counts as its output.")
            else:
                raise UserError(
                    f"{score}: {file} changed while the command ran, so the results may mix two "
                    "versions. Run again. If the command writes that file, have it write into "
                    "{out} instead."
                )
        return read

    def open(self, reading: OutputsSource) -> Outputs:
        if ListedTexts.is_in(reading.folder):
            return ListedOutputs(reading.folder, reading.record)
        files = self.result_files(reading.folder, reading.record.origin, reading.staged)
        return _CommandOutputs(reading, files)

    def _tool(self) -> str:
        """What messages call it: a script or a module, rather than its interpreter."""
        first, *rest = self.options.command
        if rest[:1] == ["-m"]:
            rest = rest[1:]
        elif not (rest and rest[0].endswith(_SCRIPTS)):
            rest = []
        tool = os.path.basename(rest[0] if rest else first)
        return f"{tool} on {self.options.host}" if self.options.host else tool

    def _job(
        self, inputs: RunnerInputs, program: ProgramRun, scripts: Sequence[Path], results: Path
    ) -> DeviceJob:
        model = self.model_path(inputs)
        top = model.parent if model else Path()
        return DeviceJob(
            command=self.options.command,
            program=program,
            export=inputs.export,
            input_names=self._input_names(inputs.export, program.name),
            model_name=model.name if model else None,
            model_files=[
                DeviceFile.of(file, file.relative_to(top).as_posix())
                for file in self.model_files(inputs)
            ],
            scripts=[
                DeviceFile.of(file, file.as_posix())
                for file in scripts
                if not file.is_absolute() and ".." not in file.parts
            ],
            result=inputs.result,
            results_root=results,
            settings=self.options.model_dump(mode="json", exclude=set(self.untracked)),
        )

    def _input_names(self, export: Export, score: str) -> Sequence[str]:
        for name in self.options.inputs:
            if name not in export.dtypes:
                raise UserError(
                    f"{score}.inputs: {export.folder} has the inputs {', '.join(export.dtypes)}, "
                    f"and no {name}. Choose among those."
                )
        return self.options.inputs or list(export.dtypes)


class _CommandOutputs(DeviceOutputs):
    def __init__(self, reading: OutputsSource, files: ResultFiles) -> None:
        super().__init__(reading, reading.folder / _OUT, files)
        self._folder = reading.folder

    def remedy(self, all_are_bad: bool) -> str:
        name = self._folder.name
        again = f"delete results/scores/{name} to run the command again"
        if all_are_bad:
            return f"Check `task`, `head`, `output` and `dtype`, or {again}"
        return f"Look for the cause in logs/scores/{name}/outputs.log, and {again}"


def _as_dependencies(digests: Mapping[Path, str]) -> Dependencies:
    versions = {
        str(file): FileVersion(file_state(str(file)), digest) for file, digest in digests.items()
    }
    return Dependencies(files=versions)


def _results(job: DeviceJob, program: ProgramRun, inputs: RunnerInputs, root: Path) -> ResultFiles:
    """Of all the parts together, by their paths in `root`."""
    stems = [sample.stem for sample in inputs.export.samples]
    outputs: dict[tuple[str, str], list[str | None]] = {}  # by their names and endings
    strays: list[str] = []
    others: list[str] = []
    for rows, folder in job.parts.items():
        if not (folder.is_dir() and any(folder.iterdir())):
            raise program.error(
                "the command wrote nothing. Give it {out}, to write its results in."
            )
        try:
            part = find_results("{out}", folder, stems[rows.start : rows.stop], inputs.max_entries)
        except UserError as error:
            raise program.error(error.message) from None
        prefix = "" if folder == root else f"{folder.name}/"
        for column, output in enumerate(zip(part.names, part.endings, strict=True)):
            files = outputs.setdefault(output, [None] * len(stems))
            for row, names in zip(rows, part.of_rows, strict=True):
                files[row] = f"{prefix}{names[column]}" if names[column] else None
        strays += [prefix + name for name in part.strays]
        others += [prefix + name for name in part.others]
    return ResultFiles(
        names=[name for name, _ in outputs],
        endings=[ending for _, ending in outputs],
        of_rows=[list(files) for files in zip(*outputs.values(), strict=True)],
        all_outputs=sorted({name for name, _ in outputs}, key=natural_key),
        strays=strays,
        others=others,
    )
