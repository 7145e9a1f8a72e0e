"""Watching a run's processes for their time and peak memory."""

import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def watch(command: Sequence[str], folder: Path, seconds_between_looks: float) -> dict[str, Cost]:
    """The greatest cost of any job of each script, and that of "snakemake" itself."""
    first_seen: dict[psutil.Process, float] = {}
    costs: dict[str, Cost] = {}

    def look(process: psutil.Process, name: str) -> None:
        now = time.monotonic()
        seconds = now - first_seen.setdefault(process, now)
        megabytes = _peak_megabytes(process)
        known = costs.get(name, Cost(seconds, megabytes))
        costs[name] = Cost(max(known.seconds, seconds), max(known.megabytes, megabytes))

    with (folder / "output.txt").open("w") as output:
        run = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while run.poll() is None:
            try:
                look(run, "snakemake")
                for child in run.children(recursive=True):
                    words = child.cmdline()  # a job's is: python -s launch.py SCRIPT ...
                    if words[1:2] == ["-s"]:
                        look(child, Path(words[3]).stem)
            except (psutil.Error, OSError, IndexError):
                pass  # it ended as we looked
            time.sleep(seconds_between_looks)
    if run.returncode:
        raise SystemExit((folder / "output.txt").read_text())
    return costs


def _peak_megabytes(process: psutil.Process) -> float:
    """Linux keeps the high-water mark, so a peak between two looks is not missed."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
