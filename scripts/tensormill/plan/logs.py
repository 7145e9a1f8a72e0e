"""Keeping a user's own file that has the name of a job's log or benchmark.

Snakemake replaces those files without asking. So each run records the digests of the ones that its
jobs wrote, and the next run copies any other file before a job can replace it.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Self

from tensormill.core.digests import file_digest
from tensormill.core.junk_files import PRIVATE
from tensormill.core.records import read_json, write_json
from tensormill.plan.markers import keep_a_copy

_SNAKEMAKES_LOGS = Path(".snakemake", "log")
_NAME_OF_RUN_LOG = "%Y-%m-%dT%H%M%S.%f.snakemake.log"  # when the run started, in local time


@dataclass
class _Record:
    digests: dict[str, str] = field(default_factory=dict)  # by path
    # The start and end of each run that was killed, or made by a release that kept no record.
    unrecorded_runs: list[tuple[float, float]] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> Self:
        with suppress(OSError, ValueError, TypeError):
            return cls(**read_json(path))
        return cls()


class LogGuard:
    def __init__(self, logs: Path) -> None:
        self._path = logs / PRIVATE / "written.json"
        self._record = _Record.read(self._path)
        recorded_at = self._path.stat().st_mtime if self._path.exists() else 0
        self._record.unrecorded_runs += _runs_since(recorded_at)
        self._guarded: list[Path] = []
        self._users_digests: dict[Path, str] = {}

    def guard(self, path: Path) -> None:
        """Call this before the job that writes `path` can start."""
        self._guarded.append(path)
        if not path.is_file() or not path.stat().st_size:
            return
        digest = file_digest(path)
        if self._record.digests.get(str(path)) == digest:
            return
        written_at = path.stat().st_mtime
        if not any(start <= written_at <= end for start, end in self._record.unrecorded_runs):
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
            if self._record.digests:
                write_json(self._path, vars(self._record), durable=False)


def _runs_since(time: float) -> list[tuple[float, float]]:
    """The start and end of each earlier run in this folder, by Snakemake's own logs."""
    runs = []
    for log in _SNAKEMAKES_LOGS.glob("*.snakemake.log"):
        with suppress(OSError, ValueError):
            start = datetime.strptime(log.name, _NAME_OF_RUN_LOG).timestamp()
            runs.append((start, log.stat().st_mtime))
    earlier = sorted(runs)[:-1]  # the last is this one
    return [(start, end) for start, end in earlier if start > time]
