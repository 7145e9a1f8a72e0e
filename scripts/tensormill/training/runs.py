"""A training's runs: a folder each, which nothing ever deletes or uses twice."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from tensormill.core.atomic import FOLDER_MODE
from tensormill.core.console import say
from tensormill.core.manifest import MANIFEST
from tensormill.core.ownership import new_files
from tensormill.core.records import read_json, write_json
from tensormill.core.tables import write_table

OUT = "out"
COLLECTED = "collected"
OUTPUT_LOG = "output.log"
RECORD = "run.json"
RUNS = "runs.tsv"
_NAME = re.compile(r"(\d+)-\d{8}-\d{6}")


@dataclass(kw_only=True)
class TrainingRun:
    """`folder`/run.json. A run that was killed outright stays `started`."""

    folder: Path
    state: Literal["started", "failed", "interrupted", "succeeded"] = "started"
    started: str = ""
    command: list[str] = field(default_factory=list)
    exit_status: int | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    files: dict[str, int] = field(default_factory=dict)
    bytes: dict[str, int] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, Any] = field(default_factory=dict)
    written_among_code: dict[str, str] = field(default_factory=dict)
    edited_meanwhile: list[str] = field(default_factory=list)  # code that changed during the run

    @classmethod
    def begin(
        cls, home: Path, settings: dict[str, Any], inputs: dict[str, Any], seconds: dict[str, float]
    ) -> "TrainingRun":
        now = datetime.now(UTC)
        number = max(map(_number, run_folders(home)), default=0) + 1
        folder = home / f"{number:03}-{now:%Y%m%d-%H%M%S}"
        folder.mkdir(FOLDER_MODE, parents=True)
        (folder / OUT).mkdir(FOLDER_MODE)
        started = now.isoformat(timespec="seconds")
        return cls(
            folder=folder, started=started, settings=settings, inputs=inputs, seconds=seconds
        )

    @classmethod
    def read(cls, folder: Path) -> "TrainingRun":
        record = read_json(folder / RECORD)
        return cls(folder=folder, **{key: record[key] for key in record.keys() & _RECORDED})

    def write(self, durable: bool = True) -> None:
        record = {key: value for key, value in asdict(self).items() if key in _RECORDED}
        write_json(self.folder / RECORD, record, durable)

    @property
    def is_complete(self) -> bool:
        return self.state == "succeeded" and (self.folder / MANIFEST).exists()

    @property
    def output_files(self) -> int:
        return self.files.get(OUT, 0) + self.files.get(COLLECTED, 0)

    @property
    def output_bytes(self) -> int:
        return self.bytes.get(OUT, 0) + self.bytes.get(COLLECTED, 0)

    def summary(self) -> dict[str, Any]:
        keys = ("state", "started", "command", "exit_status", "seconds", "files", "bytes")
        return {"run": self.folder.name, **{key: getattr(self, key) for key in keys}}


_RECORDED = TrainingRun.__dataclass_fields__.keys() - {"folder"}


@contextmanager
def timing(seconds: dict[str, float], phase: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    seconds[phase] = round(time.monotonic() - started, 3)


def run_folders(home: Path) -> list[Path]:
    """Oldest first."""
    if not home.is_dir():
        return []
    folders = [path for path in home.iterdir() if _NAME.fullmatch(path.name) and path.is_dir()]
    return sorted(folders, key=_number)


def unfinished_runs(home: Path) -> list[Path]:
    return [folder for folder in run_folders(home) if not (folder / MANIFEST).exists()]


def read_runs(home: Path) -> list[TrainingRun]:
    runs = []
    for folder in run_folders(home):
        try:
            runs.append(TrainingRun.read(folder))
        except (FileNotFoundError, ValueError, AttributeError):
            say(f"{folder} has no readable {RECORD}, so it is left alone.")
    return runs


def write_runs_table(home: Path, runs: list[TrainingRun]) -> None:
    header = ("run", "state", "exit_status", "command_seconds", "files", "bytes")
    rows = (
        (
            run.folder.name,
            "complete" if run.is_complete else run.state,
            run.exit_status,
            run.seconds.get("command"),
            run.output_files,
            run.output_bytes,
        )
        for run in runs
    )
    with new_files(home, "train") as built:
        write_table(built / RUNS, header, rows)


def _number(folder: Path) -> int:
    return int(folder.name.partition("-")[0])
