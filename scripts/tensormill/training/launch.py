"""Making sure that a training has a complete run, and starting one only if it has none."""

import os
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from tensormill.core.console import ERROR_PREFIX, say, to_log
from tensormill.core.errors import UserError
from tensormill.core.junk_files import PRIVATE
from tensormill.core.phrases import byte_size, counted, examples
from tensormill.core.records import read_json, read_records, write_json, write_records
from tensormill.training import placeholders
from tensormill.training.code import edits, written_by_command
from tensormill.training.collect import collect, states
from tensormill.training.dataset import Dataset
from tensormill.training.definition import Training
from tensormill.training.masking import Masker, secret_values
from tensormill.training.process import Ending, run_process
from tensormill.training.runs import (
    COLLECTED,
    OUT,
    OUTPUT_LOG,
    Run,
    read_runs,
    timing,
    write_runs_table,
)
from tensormill.training.sealing import count_files, seal

_BEFORE = ".before-collecting.json"
_ADDED = f"{PRIVATE}/added-to-data.jsonl"  # by any run; there may be one for each sample
_LAST_LINES = 5


def train(
    training: Training,
    home: Path,
    may_reuse: Callable[[Run], bool] = lambda run: True,
    seconds: Mapping[str, float] | None = None,
) -> Run:
    """Return the run, complete or not. `seconds` are of the caller's earlier phases.

    The decision rests on the runs' own records, never on tensormill's code or Snakemake's
    metadata, so no upgrade or clean-up repeats a training.
    """
    runs, phases = read_runs(home), dict(seconds or {})
    with timing(phases, "check"):
        run = _reusable(training, [one for one in runs if may_reuse(one)])
        inputs = run.inputs if run else training.input_digests()
    if run is None:
        training.require_ready()
        run = Run.begin(home)
        run.settings, run.inputs, run.seconds = training.settings(), inputs, phases
        runs.append(run)
    try:
        if run.state == "started":
            _execute(training, run, runs)
        if not run.is_complete:
            _finish(training, run)
    finally:
        with suppress(OSError):  # it must not hide the failure that a full disk caused
            write_runs_table(home, runs)
    return run


def _reusable(training: Training, runs: list[Run]) -> Run | None:
    succeeded = [run for run in reversed(runs) if run.state == "succeeded"]
    changes = [next(training.differences(run), None) for run in succeeded[:1]]
    for run in succeeded:
        if not any(training.differences(run)):
            say(f"{training.name}: {run.folder} has this command, code and data. No new run.")
            return run
    if changes:
        say(f"{training.name}: {changes[0]} has changed since {succeeded[0].folder.name}")
    return None


def _execute(training: Training, run: Run, runs: list[Run]) -> None:
    values = {**training.paths(), placeholders.OUT: run.folder.absolute() / OUT}
    command = [placeholders.fill(word, values) for word in training.command]
    extra = {
        name: placeholders.expand(placeholders.fill(value, values), os.environ)
        for name, value in training.env.items()
    }
    env = {"PYTHONUNBUFFERED": "1", **os.environ, **extra}  # or a pipe holds its lines back
    secrets = secret_values(env, training.secrets)
    # By number: what was typed may be the secret itself.
    if unset := [str(n) for n, name in enumerate(training.secrets, 1) if name not in env]:
        say(f"{training.name}: secret {examples(unset)} is not the name of a variable that is set.")
    run.command = list(map(Masker(secrets).text, command))
    if data := run.inputs["data"]:
        run.files["data"], run.bytes["data"] = data["files"], data["bytes"]
    write_json(run.folder / _BEFORE, states(training.collected_paths()))
    run.write()
    write_runs_table(run.folder.parent, runs)

    say(f"{training.name}: starting {run.folder}: {shlex.join(run.command)}")
    with timing(run.seconds, "command"):
        log = run.folder / OUTPUT_LOG
        ending = run_process(command, training.working_folder(), env, secrets, log)
    run.exit_status = ending.status
    run.state = "interrupted" if ending.interrupted else "failed" if ending.status else "succeeded"
    run.write()  # at once: a kill from here on costs no second training
    try:
        _note_side_effects(training, run, runs)
    except (UserError, OSError) as error:
        say(f"{training.name}: the code and data could not be checked after the run: {error}")
    run.write()
    if ending.status:
        _report_failure(training, run, ending)


def _note_side_effects(training: Training, run: Run, runs: list[Run]) -> None:
    """Caches and logs that a command leaves among its inputs must not start it again."""
    at_start, at_end = run.inputs["code"], training.code_now()
    earlier = {name for one in runs for name in one.written_among_code}
    run.written_among_code = dict(written_by_command(at_start, at_end, earlier))
    if edited := edits(at_end, at_start, run.written_among_code):
        say(f"The code changed during the run, so the next will train again: {examples(edited)}")
    if training.dataset:
        _note_data_changes(training.dataset, run)


def _note_data_changes(data: Dataset, run: Run) -> None:
    """The data as the run left it counts as the run's own only if no file was edited."""
    states = run.inputs["data"]["states"]
    if data.known_sha256:  # an unpacked archive or a result, which its digest stands for
        if data.state_now() not in states:
            say(f"{data.path} changed during the run. Other stages share it: do not write to it.")
        return
    record = run.folder.parent / _ADDED
    caches = {one["name"] for one in read_records(record)} if record.exists() else set()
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


def _finish(training: Training, run: Run) -> None:
    if (before := run.folder / _BEFORE).exists():
        with timing(run.seconds, "collect"):
            collect(training.collected_paths(), read_json(before), run.folder / COLLECTED)
        before.unlink()
    if run.state != "succeeded":
        count_files(run)
        run.write()
        return
    seal(run)
    files, size = (of[OUT] + of[COLLECTED] for of in (run.files, run.bytes))
    phases = ", ".join(f"{phase} {seconds:,.1f} s" for phase, seconds in run.seconds.items())
    say(f"{run.folder}: complete, with {counted(files, 'file')} of {byte_size(size)} ({phases})")
    if not files:
        say("The command wrote no file. Give it {out}, or name where it writes with `collect`.")


def _report_failure(training: Training, run: Run, ending: Ending) -> None:
    say(f"{ERROR_PREFIX}{training.name}: the command {ending.how}. Its run is kept: {run.folder}")
    with (run.folder / OUTPUT_LOG).open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 2000, 0))
        last = file.read().decode(errors="replace").strip().splitlines()[-_LAST_LINES:]
    to_log(*(f"  | {line}" for line in last))  # on a cluster, they were never on the screen
