"""What became of a run's jobs, from the events that Snakemake gives to loggers."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any, Literal

from tensormill.core.console import ERROR_PREFIX

_STOPPING = ("Terminating processes on user request", "Will exit after finishing")
# Two messages that Snakemake logs when a job fails. The first says how its command ended.
_COMMAND_FAILED = re.compile(
    r"CalledProcessError.*"
    r"(?:returned non-zero exit status (?P<status>\d+)|died with <Signals\.(?P<signal>\w+))",
    re.DOTALL,
)
_SOME_JOB_FAILED = re.compile("Exiting because a job execution failed|At least one job did not")
_KILLED_STATUS = "137"  # how a shell reports SIGKILL
_LAST_LINES = 15


@dataclass
class WatchedJob:
    rule: str
    title: str
    outputs: list[Path]
    logs: list[Path]
    is_ours: bool  # false for a user's own rule, in a workflow that uses ours as a module
    state: Literal["running", "done", "failed"] = "running"
    ending: str = "failed"
    details: list[str] = field(default_factory=list)  # from its executor, such as Slurm's state

    def lines(self) -> list[str]:
        """Of its first log, which is the one that its rule names."""
        with suppress(OSError, IndexError):
            return self.logs[0].read_text(encoding="utf-8", errors="replace").splitlines()
        return []

    def notes(self) -> list[str]:
        """What it logged before any error. A user's own log may hold anything, and is left out."""
        if not self.is_ours:
            return []
        return list(takewhile(_is_before_error, self.lines()))

    def error(self) -> list[str]:
        """The lines of the error that it logged, if it did."""
        if not self.is_ours:
            return []
        return list(dropwhile(_is_before_error, self.lines()))

    def crash_report(self) -> list[str]:
        """For a job that failed and did not say why."""
        head = f"{ERROR_PREFIX}{self.title}: the job {self.ending}."
        if self.logs:
            head += f" See {', '.join(map(str, self.logs))}."
        items = self.details + self.lines()[-_LAST_LINES:]
        return [head] + [f"  {item}" for item in items]


def _is_before_error(line: str) -> bool:
    return not line.startswith(ERROR_PREFIX)


class WatchedJobs:
    def __init__(self) -> None:
        self.total: int | None = None  # None until Snakemake has chosen the jobs
        self.done = 0
        self.was_stopped = False  # by a signal
        self.errors: list[str] = []  # Snakemake's own, such as an env that could not be built
        self._by_id: dict[int, WatchedJob] = {}
        self._ending: str | None = None  # of the command whose job is reported next

    def __iter__(self) -> Iterator[WatchedJob]:
        """In the order in which they started."""
        return iter(list(self._by_id.values()))

    def that_are(self, state: str) -> list[WatchedJob]:
        return [job for job in self if job.state == state]

    def note(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        match str(fields.get("event")):
            case "run_info" if "stats" in fields:
                self.total = fields["stats"]["total"]
            case "progress":
                self.done = fields["done"]
                self.total = fields["total"]
                if self.done == self.total:  # retries have overcome any error so far
                    self.errors.clear()
            case "job_info":  # also for each retry
                self._by_id[fields["jobid"]] = _job(fields, fields["rule_msg"])
            case "job_finished" if fields["job_id"] in self._by_id:
                self._by_id[fields["job_id"]].state = "done"
            case "job_error":
                self._fail(fields)
            case _:
                self._note_text(record.getMessage(), is_error=record.levelno >= logging.ERROR)

    def settle(self) -> None:
        """With --quiet no job is reported as done. But Snakemake waits for all, unless stopped."""
        if self.was_stopped or self.errors:  # after an error of its own, a job may not have started
            return
        for job in self.that_are("running"):
            job.state = "done"

    def _fail(self, fields: dict[str, Any]) -> None:
        job = self._by_id.setdefault(fields["jobid"], _job(fields, message=None))
        if job.state == "failed":  # each is reported again at the end
            return
        job.state = "failed"
        job.ending = self._ending or job.ending
        job.details = str(fields["rule_msg"] or "").strip().splitlines()
        job.logs = [Path(log) for log in fields["log"]]
        self._ending = None

    def _note_text(self, text: str, is_error: bool) -> None:
        if text.startswith("Nothing to be done"):
            self.total = 0
        elif text.startswith(_STOPPING):
            self.was_stopped = True
        elif is_error:
            self._note_error(text)

    def _note_error(self, text: str) -> None:
        failure = _COMMAND_FAILED.search(text)
        if failure and self._by_id:
            self._ending = _ending(failure["status"], failure["signal"])
        elif not _SOME_JOB_FAILED.search(text) and text not in self.errors:
            self.errors.append(text)


def _ending(status: str | None, signal: str | None) -> str:
    if status == _KILLED_STATUS or signal == "SIGKILL":
        return "was killed, perhaps for lack of memory"
    return f"exited with status {status}" if status else f"died of {signal}"


def _job(fields: dict[str, Any], message: str | None) -> WatchedJob:
    rule = fields["rule_name"]
    return WatchedJob(
        rule=rule,
        title=message or f"rule {rule}",
        outputs=[Path(output) for output in fields["output"]],
        logs=[Path(log) for log in fields["log"]],
        is_ours="scripts/launch.py" in (fields["shellcmd"] or ""),
    )
