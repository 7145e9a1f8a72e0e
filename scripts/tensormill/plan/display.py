"""One progress display for a whole run: a bar on a terminal, and a few lines anywhere else."""

import sys
import threading
import time
from typing import Never

from tqdm import tqdm

from tensormill.core.console import to_terminal
from tensormill.core.phrases import counted, printable
from tensormill.core.progress import is_progress
from tensormill.plan.jobs import WatchedJob, WatchedJobs

_TICK_SECONDS = 0.25
# The seconds between a log's lines. Each wait is twice the last.
_FIRST_WAIT = 15
_LONGEST_WAIT = 600
_BAR = "{percentage:3.0f}%|{bar:20}| {n_fmt}/{total_fmt} jobs, {elapsed}  {desc}"


class Display:
    def __init__(self, jobs: WatchedJobs) -> None:
        self._jobs = jobs
        self._bar: tqdm[Never] | None = None
        self._is_drawn = False
        self._lock = threading.RLock()
        self._ended = threading.Event()

    def start(self) -> None:
        if sys.stderr.isatty():
            self._bar = tqdm(
                total=self._jobs.total, bar_format=_BAR, dynamic_ncols=True, leave=False
            )
            self._is_drawn = True
        else:
            to_terminal(f"Running {counted(self._jobs.total or 0, 'job')}")
        update = self._log if self._bar is None else self._tick
        threading.Thread(target=update, daemon=True).start()

    def say(self, text: str) -> None:
        with self._lock:
            self._erase()
            to_terminal(*text.splitlines())

    def redraw(self) -> None:
        with self._lock:
            running = self._jobs.that_are("running")
            if self._bar is None or self._ended.is_set():
                return
            if not running or any(map(_writes_to_terminal, running)):
                self._erase()
                return
            self._bar.n = self._jobs.done
            self._bar.total = self._jobs.total
            self._bar.set_description_str(printable(self._activity(running)))
            self._is_drawn = True

    def close(self) -> None:
        with self._lock:
            self._ended.set()
            if self._bar is not None:
                self._bar.close()

    def _erase(self) -> None:
        if self._bar is not None and self._is_drawn:
            self._bar.clear()
            self._is_drawn = False

    def _tick(self) -> None:
        while not self._ended.wait(_TICK_SECONDS):
            self.redraw()

    def _log(self) -> None:
        started = time.monotonic()
        wait = _FIRST_WAIT
        while not self._ended.wait(wait):
            wait = min(2 * wait, _LONGEST_WAIT)
            done = f"{self._jobs.done} of {self._jobs.total} jobs done"
            elapsed = tqdm.format_interval(time.monotonic() - started)
            with self._lock:
                running = self._jobs.that_are("running")
                if running and not self._ended.is_set():
                    to_terminal(f"[{elapsed}] {done}. {self._activity(running)}")

    def _activity(self, running: list[WatchedJob]) -> str:
        """What the oldest job is doing. Its log may say how far it has come."""
        oldest, *others = running
        notes = oldest.notes()
        text = notes[-1] if notes and is_progress(notes[-1]) else oldest.title
        if others:
            text += f" (+{len(others)} more)"
        failed = self._jobs.that_are("failed")
        return f"{len(failed)} failed. {text}" if failed else text


def _writes_to_terminal(job: WatchedJob) -> bool:
    """A training's output is shown as it comes, as is that of a user's own rule."""
    return job.rule.endswith("run_training") or not job.is_ours
