"""Timing commands that make the same files, in alternating rounds."""

import hashlib
import os
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from photo_sets import prep_bin, seconds

OURS = "tensormill"
EARLIER = "the earlier release"
_COMPARED = 500  # files of each run, spread over all of them


class Run(NamedTuple):
    wall: float
    synced: float  # until all that it wrote is on the disk
    digest: str


class Rounds:
    """One comparison. Each command runs in `folder`, and is set beside OURS of the same round."""

    def __init__(self, title: str, folder: Path) -> None:
        self._title, self._folder = title, folder
        self._runs: dict[str, list[Run]] = defaultdict(list)

    def time(self, label: str, command: Sequence[str | Path], out: str) -> None:
        """`out` is the folder in which it leaves its .bin files."""
        wall = seconds(command, self._folder)
        started = time.monotonic()
        os.sync()
        synced = wall + time.monotonic() - started
        self._runs[label].append(Run(wall, synced, _digest(self._folder / out)))

    def print(self) -> None:
        ours = self._runs[OURS]
        print(f"\n{self._title}")
        print(f"{'':28}  median slowest  synced   ratio   least  synced  same bytes  rounds")
        for label, runs in self._runs.items():
            wall, synced = _medians(runs)
            ratios = [run.wall / own.wall for run, own in zip(runs, ours, strict=True)]
            is_same = all(run.digest == own.digest for run, own in zip(runs, ours, strict=True))
            print(
                f"{label:28}{wall:8.1f}{max(run.wall for run in runs):8.1f}{synced:8.1f}"
                f"{wall / _medians(ours)[0]:8.2f}{min(ratios):8.2f}"
                f"{synced / _medians(ours)[1]:8.2f}  {'yes' if is_same else 'no':12}"
                + " ".join(f"{run.wall:.1f}" for run in runs),
                flush=True,
            )


def start_afresh(folder: Path) -> None:
    for made in ("out", "unpacked", "results", "work", ".snakemake"):
        if (folder / made).exists():
            shutil.rmtree(folder / made)


def warm_up(folder: Path, config: str, programs: Sequence[str | None] = (OURS,)) -> None:
    """Build the envs and compile the kernels, on a small dataset."""
    (folder / "config.yaml").write_text(config)
    for program in filter(None, programs):
        start_afresh(folder)
        seconds(prep_bin(program), folder)
    start_afresh(folder)


def _medians(runs: list[Run]) -> tuple[float, float]:
    return statistics.median(r.wall for r in runs), statistics.median(r.synced for r in runs)


def _digest(folder: Path) -> str:
    files = sorted(folder.rglob("*.bin"))
    digest = hashlib.sha256(str(len(files)).encode())
    for file in files[:: max(len(files) // _COMPARED, 1)]:
        digest.update(file.read_bytes())
    return digest.hexdigest()
