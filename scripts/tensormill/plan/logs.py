"""Keeping a user's own file that has the name of a job's log or benchmark.

Snakemake replaces those files without asking. So each run records the digests of the ones that its
jobs wrote, and the next run copies any other file before a job can replace it. A run that is killed
records nothing, so each job also keeps a private twin of its log.
"""

import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Self

from tensormill.core.digests import file_digest
from tensormill.core.disk import is_blank
from tensormill.core.junk_files import PRIVATE
from tensormill.core.records import read_json, write_json
from tensormill.plan.markers import keep_a_copy

_SNAKEMAKES_LOGS = Path(".snakemake", "log")
_NAME_OF_RUN_LOG = "%Y-%m-%dT%H%M%S.%f.snakemake.log"  # when the run started, in local time
_TIME_IN_RUN_LOG = re.compile(rb"(?m)^\[(\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})\]$")
_BENCHMARK = re.compile(rb"s\th:m:s\tmax_rss\t[\w\t]+\n[-\d.:\tNA]+\n")
_MAX_BENCHMARK_BYTES = 1000


@dataclass
class _Record:
    digests: dict[str, str] = field(default_factory=dict)  # by path
    # The start and end of each run that was killed, or made by a release that kept no record.
    unrecorded_runs: list[tuple[float, float]] = field(default_factory=list)
    recorded_at: float = 0  # the file's own date is lost when a project is copied

    @classmethod
    def read(cls, path: Path) -> Self:
        with suppress(OSError, ValueError, TypeError):
            return cls(**read_json(path))
        return cls()


class LogGuard:
    def __init__(self, logs: Path) -> None:
        self._path = logs / PRIVATE / "written.json"
        self._record = _Record.read(self._path)
        self._record.unrecorded_runs += _runs_since(self._record.recorded_at)
        self._guarded: list[Path] = []
        self._users_digests: dict[Path, str] = {}

    def guard(self, path: Path) -> None:
        """Call this before the job that writes `path` can start."""
        self._guarded.append(path)
        if not path.is_file() or is_blank(path):
            return
        digest = file_digest(path)
        if self._record.digests.get(str(path)) == digest or self._is_from_unrecorded_run(path):
            return
        self._users_digests[path] = digest
        keep_a_copy(path, "was not written by tensormill", "kept")

    def record(self) -> None:
        """Call this when the run's jobs have ended."""
        with suppress(OSError):  # a full disk must not hide the run's own error
            # Read again, as another run may have ended meanwhile under --nolock.
            self._record.digests = _Record.read(self._path).digests
            for path in filter(Path.is_file, self._guarded):
                digest = file_digest(path)
                if digest != self._users_digests.get(path):
                    self._record.digests[str(path)] = digest
            self._record.recorded_at = time.time()
            if self._record.digests:
                write_json(self._path, vars(self._record), durable=False)

    def _is_from_unrecorded_run(self, path: Path) -> bool:
        runs = self._record.unrecorded_runs
        if _matches_its_twin(path) or (runs and _is_one_jobs_benchmark(path)):
            return True
        return any(start <= path.stat().st_mtime <= end for start, end in runs)


def _matches_its_twin(log: Path) -> bool:
    """The twin is written first, so after a kill it may have a line more."""
    twin = log.parent / PRIVATE / log.name
    if not twin.is_file() or twin.stat().st_size < log.stat().st_size:
        return False
    return twin.read_bytes().startswith(log.read_bytes())


def _is_one_jobs_benchmark(path: Path) -> bool:
    with path.open("rb") as file:
        return _BENCHMARK.fullmatch(file.read(_MAX_BENCHMARK_BYTES)) is not None


def _runs_since(recorded_at: float) -> list[tuple[float, float]]:
    """The start and end of each earlier run in this folder, by Snakemake's own logs."""
    runs = []
    earlier_logs = sorted(_SNAKEMAKES_LOGS.glob("*.snakemake.log"))[:-1]  # the last is this run's
    for log in earlier_logs:
        with suppress(OSError, ValueError):
            start = datetime.strptime(log.name, _NAME_OF_RUN_LOG).timestamp()
            if start > recorded_at:
                runs.append((start, _end_of_run(log)))
    return runs


def _end_of_run(log: Path) -> float:
    """In a copy of the project the log's date is that of the copy, as are the user's files'."""
    stamps = _TIME_IN_RUN_LOG.findall(log.read_bytes())
    if not stamps:  # no job started
        return 0
    last_second = time.mktime(time.strptime(stamps[-1].decode()))
    return min(last_second + 1, log.stat().st_mtime)
