"""Keeping a user's own file that has the name of a job's log or benchmark.

Snakemake replaces those files without asking. So each run records the digests of the ones that its
jobs wrote, and the next run copies any other file before a job can replace it.
"""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.junk_files import PRIVATE
from tensormill.core.records import read_json, write_json
from tensormill.plan.markers import keep_a_copy

_SNAKEMAKES_LOGS = Path(".snakemake", "log")
_NAME_OF_RUN_LOG = "%Y-%m-%dT%H%M%S.%f.snakemake.log"  # when the run started, in local time


class LogGuard:
    def __init__(self, logs: Path) -> None:
        self._record = logs / PRIVATE / "written.json"
        self._ours = self._read_record()
        self._guarded: list[Path] = []
        self._users: dict[Path, str] = {}  # their digests

    def guard(self, path: Path) -> None:
        """Call this before the job that writes `path` can start."""
        self._guarded.append(path)
        if not path.is_file() or not path.stat().st_size:
            return
        digest = file_digest(path)
        if self._ours.get(str(path)) != digest and not self._is_from_unrecorded_run(path):
            self._users[path] = digest
            keep_a_copy(path, "was not written by tensormill", "kept")

    def record(self) -> None:
        """Call this when the run's jobs have ended."""
        with suppress(OSError):  # a full disk must not hide the run's own error
            written = {}
            for path in filter(Path.is_file, self._guarded):
                digest = file_digest(path)
                if digest != self._users.get(path):
                    written[str(path)] = digest
            if written:
                # Read again, as another run may have ended meanwhile under --nolock.
                write_json(self._record, self._read_record() | written, durable=False)

    def _read_record(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError):
            return dict(read_json(self._record))
        return {}

    def _is_from_unrecorded_run(self, path: Path) -> bool:
        written = path.stat().st_mtime
        return any(start <= written <= end for start, end in self._unrecorded_runs)

    @cached_property
    def _unrecorded_runs(self) -> list[tuple[float, float]]:
        """The start and end of each run that was killed, or made by a release with no record."""
        recorded = self._record.stat().st_mtime if self._record.exists() else 0
        runs = []
        for log in _SNAKEMAKES_LOGS.glob("*.snakemake.log"):
            with suppress(OSError, ValueError):
                start = datetime.strptime(log.name, _NAME_OF_RUN_LOG).timestamp()
                runs.append((start, log.stat().st_mtime))
        earlier = sorted(runs)[:-1]  # the last is this one
        return [(start, end) for start, end in earlier if start > recorded]
