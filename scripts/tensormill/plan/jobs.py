"""What became of a run's jobs, from the events that Snakemake gives to loggers."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from tensormill.core.console import ERROR_PREFIX

_STOPPING = ("Terminating processes on user request", "Will exit after finishing")
# What Snakemake adds to a job's failure. The first names the whole command, and then its end.
_COMMAND_FAILED = re.compile(
    r"CalledProcessError.*(?:returned non-zero exit status (\d+)|died with <Signals\.(\w+))", re.S
)
_SOME_JOB_FAILED = re.compile("Exiting because a job execution failed|At least one job did not")
_KILLED = "was killed, perhaps for lack of memory"
_LAST_LINES = 15


@dataclass
class Job:
    rule: str
    title: str
    outputs: list[Path]
    logs: list[Path]
    is_ours: bool  # and no rule of a workflow that uses ours as a module
    state: Literal["running", "done", "failed"] = "running"
    ending: str = "failed"
    details: list[str] = field(default_factory=list)  # from its executor, such as Slurm's state

    def lines(self) -> list[str]:
        """Of its first log, which is the one that its rule names."""
        with suppress(OSError, IndexError):
            return self.logs[0].read_text(encoding="utf-8", errors="replace").splitlines()
        return []

    def split_log(self) -> tuple[list[str], list[str]]:
        """What it said, and then its error. A user's own log may hold anything, and is left."""
        lines = self.lines() if self.is_ours else []
        starts = (place for place, line in enumerate(lines) if line.startswith(ERROR_PREFIX))
        start = next(starts, len(lines))
        return lines[:start], lines[start:]

    def crash_report(self) -> list[str]:
        """For a job that failed and did not say why."""
        logs = f" See {', '.join(map(str, self.logs))}." * bool(self.logs)
        items = (*self.details, *self.lines()[-_LAST_LINES:])
        head = f"{ERROR_PREFIX}{self.title}: the job {self.ending}.{logs}"
        return [head, *(f"  {item}" for item in items)]


class Jobs:
    def __init__(self) -> None:
        self.total: int | None = None  # None until Snakemake has chosen the jobs
        self.done = 0
        self.was_stopped = False  # by a signal
        self.errors: list[str] = []  # Snakemake's own, such as an env that could not be built
        self._by_id: dict[int, Job] = {}
        self._ending: str | None = None  # of the command whose job is reported next

    def __iter__(self) -> Iterator[Job]:
        """In the order in which they started."""
        return iter(list(self._by_id.values()))

    def that_are(self, state: str) -> list[Job]:
        return [job for job in self if job.state == state]

    def note(self, record: logging.LogRecord) -> None:
        fields, text = vars(record), record.getMessage()
        match str(fields.get("event")):
            case "run_info" if "stats" in fields:
                self.total = fields["stats"]["total"]
            case "progress":
                self.done, self.total = fields["done"], fields["total"]
                if self.done == self.total:  # retries have overcome any error so far
                    self.errors.clear()
            case "job_info":  # also for each retry
                self._by_id[fields["jobid"]] = _job(fields, fields["rule_msg"])
            case "job_finished" if fields["job_id"] in self._by_id:
                self._by_id[fields["job_id"]].state = "done"
            case "job_error":
                self._fail(fields)
            case _:
                self._note_text(text, is_error=record.levelno >= logging.ERROR)

    def settle(self) -> None:
        """With --quiet no job is reported as done. But Snakemake waits for all, unless stopped."""
        for job in self.that_are("running") * (not self.was_stopped):
            job.state = "done"

    def _fail(self, fields: dict[str, Any]) -> None:
        job = self._by_id.setdefault(fields["jobid"], _job(fields, None))
        if job.state != "failed":  # each is reported again at the end
            job.state, job.ending = "failed", self._ending or job.ending
            job.details = str(fields["rule_msg"] or "").strip().splitlines()
            job.logs, self._ending = list(map(Path, fields["log"])), None

    def _note_text(self, text: str, is_error: bool) -> None:
        if text.startswith("Nothing to be done"):
            self.total = 0
        elif text.startswith(_STOPPING):
            self.was_stopped = True
        elif is_error and self._by_id and (failed := _COMMAND_FAILED.search(text)):
            status, signal = failed.groups()
            how = f"exited with status {status}" if status else f"died of {signal}"
            self._ending = _KILLED if "137" in failed.groups() or signal == "SIGKILL" else how
        elif is_error and not _SOME_JOB_FAILED.search(text) and text not in self.errors:
            self.errors.append(text)


def _job(fields: dict[str, Any], message: str | None) -> Job:
    rule = fields["rule_name"]
    outputs, logs = ([Path(one) for one in fields[key]] for key in ("output", "log"))
    is_ours = "scripts/launch.py" in (fields["shellcmd"] or "")
    return Job(rule, message or f"rule {rule}", outputs, logs, is_ours)
