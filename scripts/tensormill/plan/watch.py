"""Following a run through Snakemake's logger, to show its progress and to sum it up."""

import logging
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tensormill.core.console import to_terminal
from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.plan import summary
from tensormill.plan.host import Host
from tensormill.plan.jobs import Jobs
from tensormill.plan.status import Status

if TYPE_CHECKING:
    from tensormill.plan.display import Display

_LOGGER = logging.getLogger("snakemake.logging")
# Of Snakemake's ordinary messages, those that explain a wait.
_WAITS = (
    *("Creating conda environment", "Pulling ", "Waiting at most", "Trying to restart job"),
    *("Terminating processes", "Will exit after"),
)


def watch(host: Host, status: Status, asked: Collection[Path]) -> None:
    """`asked` fills up as the jobs are planned. A workflow may have several modules of ours."""
    if not (watcher := _watcher()):
        _LOGGER.addHandler(watcher := _Watcher(host))
    watcher.plans.append((status, asked))


def has_display() -> bool:
    """Whether Snakemake's output has given way to ours, as it does under `tensormill run`."""
    return (watcher := _watcher()) is not None and watcher.display is not None


def _watcher() -> "_Watcher | None":
    return next((one for one in _LOGGER.handlers if isinstance(one, _Watcher)), None)


class _Watcher(logging.Handler):
    """It sums up when Snakemake closes it. `onsuccess` and `onerror` would not do: they come before
    Snakemake's last messages, and never in a module or when nothing has to be done.
    """

    def __init__(self, host: Host) -> None:
        super().__init__()
        self.plans: list[tuple[Status, Collection[Path]]] = []
        self.display: Display | None = None
        self._host, self._jobs = host, Jobs()
        self._started: float | None = None
        plugin = getattr(sys.modules["__main__"], "LogHandler", None)  # of start_snakemake.py
        if plugin and getattr(plugin, "is_in_use", False):
            from tensormill.plan import display  # plain Snakemake may have no tqdm

            self.display = display.Display(self._jobs)
            plugin.has_display = True

    def emit(self, record: logging.LogRecord) -> None:
        event, text = str(getattr(record, "event", "")), record.getMessage()
        if event == "workflow_started":
            self._started = time.monotonic()
        if self._started is None:
            return
        had_total = self._jobs.total is not None
        self._jobs.note(record)
        if self.display:
            if self._jobs.total and not had_total:
                self.display.start()
            if record.levelno == logging.WARNING or text.startswith(_WAITS):
                self.display.say(text)
            elif event in ("job_info", "job_error"):
                self.display.redraw()  # at once, as the job may be about to print

    def close(self) -> None:
        super().close()
        started, self._started = self._started, None  # Python closes every handler again at exit
        if started is None:
            return
        if self.display:
            self.display.close()
        if self._host.only_pretends():
            for status, _ in self.plans:
                status.answer({path for job in self._jobs for path in job.outputs})
            return
        self._jobs.settle()
        if has_planned := self._jobs.total is not None:
            self._keep_records()
        if self.display or not self._host.is_module():  # else the output is our user's to shape
            lines = summary.error_lines(self._jobs, with_snakemakes=self.display is not None)
            if has_planned and not self._host.is_silenced():
                lines = self._summary(time.monotonic() - started, lines)
            to_terminal(*lines)

    def _summary(self, seconds: float, errors: list[str]) -> list[str]:
        results = [one for status, _ in self.plans for one in status.results()]
        asked = {path for _, paths in self.plans for path in paths}
        lines = [""] * (self.display is None)
        if errors or self._jobs.errors:
            return lines + summary.results_lines(self._jobs, results, asked) + errors
        took = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
        ran = f"Done: {counted(self._jobs.total or 0, 'job')} in {took}."
        lines.append(ran if self._jobs.total else "Nothing to be done: the results are current.")
        lines += summary.results_lines(self._jobs, results, asked)
        return lines + summary.next_lines(results, asked)

    def _keep_records(self) -> None:
        failures: dict[str, list[Path]] = {}
        for job in self._jobs.that_are("failed") * (not self._jobs.was_stopped):
            error = (job.split_log()[1] or job.crash_report())[0]
            failures.setdefault(error, []).extend(job.outputs)
        errors = {
            path: error
            for error, outputs in failures.items()
            for path in self._host.outputs_after(set(outputs))
        }
        for status, asked in self.plans:
            with suppress(OSError, UserError):  # a full disk must not hide the run's own error
                status.record(asked, errors)
