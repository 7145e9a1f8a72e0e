"""Watching a run's processes for their time and peak memory."""

import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

Costs = dict[str, tuple[float, float]]  # a script, or "snakemake" -> its most seconds and megabytes


def watch(command: Sequence[str], folder: Path, seconds_between_looks: float) -> Costs:
    seen: dict[psutil.Process, tuple[str, float, float, float]] = {}

    def look(process: psutil.Process, name: str) -> None:
        now = time.monotonic()
        first = seen[process][1] if process in seen else now
        seen[process] = (name, first, now, _peak_megabytes(process))

    with (folder / "output.txt").open("w") as output:
        run = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while run.poll() is None:
            try:
                look(run, "snakemake")
                for child in run.children(recursive=True):
                    if (words := child.cmdline())[1:2] == ["-s"]:
                        look(child, Path(words[3]).stem)
            except (psutil.Error, OSError, IndexError):
                pass  # it ended as we looked
            time.sleep(seconds_between_looks)
    if run.returncode:
        raise SystemExit((folder / "output.txt").read_text())
    costs: Costs = {}
    for name, first, last, peak in seen.values():
        seconds, megabytes = costs.get(name, (0, 0))
        costs[name] = (max(seconds, last - first), max(megabytes, peak))
    return costs


def _peak_megabytes(process: psutil.Process) -> float:
    """Linux keeps the high-water mark, so a peak between two looks is not missed."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
