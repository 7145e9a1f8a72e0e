"""Running a score's command on this machine, where it reads the export itself."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from tensormill.core.console import say
from tensormill.core.digests import has_digest
from tensormill.core.errors import UserError
from tensormill.core.file_states import exact_state
from tensormill.core.junk_files import is_junk
from tensormill.core.ownership import entries
from tensormill.core.phrases import examples
from tensormill.core.progress import Progress
from tensormill.scoring.runners.device_job import DeviceFile, DeviceJob, Places
from tensormill.scoring.runners.program_run import ProgramRun


def run_here(job: DeviceJob, program: ProgramRun, model_folder: Path, scratch: Path) -> None:
    guard = _InputGuard(job)
    rows = range(len(job.samples))
    with TemporaryDirectory(dir=scratch) as lists:
        places = Places(
            inputs=str(job.tensors_folder.absolute()),
            model=str(model_folder.absolute()),
            lists=os.path.abspath(lists),
            out=str(job.results_folder(rows).absolute()),
        )
        invocation = job.invocation(rows, places)
        for name, text in invocation.lists.items():
            Path(lists, name).write_bytes(os.fsencode(text))
        ending = program.run(invocation.command, invocation.variables)
    guard.require_unchanged()
    job.require_success(ending)
    if ending.left_processes:
        say(
            f"{job.name}: the command has ended, so what it left running in the background is "
            "stopped. If that was writing results, end your script with `wait`."
        )


class _InputGuard:
    """Makes sure that a command gets the export as it was made, and leaves it so."""

    def __init__(self, job: DeviceJob) -> None:
        self._job = job
        tensors = [file for files in job.samples for file in files]
        self._states = {file: exact_state(str(file.path)) for file in [*job.model_files, *tensors]}
        self._names = set(entries(job.tensors_folder))
        progress = Progress(f"checking {job.export}", "files", len(tensors))
        changed = _changed(progress.counting(tensors))
        if changed:
            raise UserError(
                f"{job.name}: {examples(changed)} changed after the export. Run again, which "
                "makes it anew."
            )

    def require_unchanged(self) -> None:
        job = self._job
        # A new link to a file, or a new mode, changes its state too.
        states = self._states.items()
        changed = _changed(file for file, state in states if exact_state(str(file.path)) != state)
        if changed:
            raise UserError(
                f"{job.name}: {examples(changed)} changed while the command ran, so its results "
                "are not scored. A command must only read its inputs, and write into {out}."
            )
        added = set(entries(job.tensors_folder)) - self._names
        strays = sorted(name for name in added if not is_junk(name))
        if strays:
            raise UserError(
                f"{job.name}: the command wrote {examples(strays)} into {job.tensors_folder}, "
                "where a tool would take that for a sample. Delete it, and write into {out}."
            )


def _changed(files: Iterable[DeviceFile]) -> list[str]:
    return [
        str(file.path)
        for file in files
        if not file.path.is_file() or not has_digest(file.path, file.digest)
    ]
