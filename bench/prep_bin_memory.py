"""Peak memory and time of every prep_bin job, at two dataset sizes.

    ./run python bench/prep_bin_memory.py PHOTOS [--counts 5000 50000]

PHOTOS is a folder of JPEGs, repeated to reach each count. 50,000 images need 42 GB in TMPDIR.
"""

import argparse
import subprocess
import tempfile
import time
import zipfile
from collections import defaultdict
from itertools import cycle, islice
from pathlib import Path

import psutil

WORKER_LIMIT_MB = 300


def write_zip(photos: Path, count: int, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for number, photo in enumerate(islice(cycle(sorted(photos.iterdir())), count)):
            archive.write(photo, f"val/n{number % 1000:08}/val_{number:08}.JPEG")


def peak_megabytes(process: psutil.Process) -> float:
    """Linux keeps the high-water mark, so a peak between two looks is not missed."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def measure(folder: Path) -> tuple[dict[str, float], float]:
    """Each script's peak memory, and the whole command's seconds."""
    peaks: dict[str, float] = defaultdict(float)
    started = time.monotonic()
    with (folder / "output.txt").open("w") as output:
        command = ["tensormill", "run", "--cores", "8", "prep_bin"]
        run = psutil.Popen(command, cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while run.poll() is None:
            try:
                peaks["snakemake"] = peak_megabytes(run)
                for child in run.children(recursive=True):
                    if (words := child.cmdline())[1:2] == ["-s"]:
                        script = Path(words[2]).stem
                        peaks[script] = max(peaks[script], peak_megabytes(child))
            except (psutil.Error, OSError, IndexError):
                pass  # it ended as we looked
            time.sleep(0.05)
    if run.returncode:
        raise SystemExit((folder / "output.txt").read_text())
    return peaks, time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--counts", type=int, nargs=2, default=[5_000, 50_000])
    args = parser.parse_args()
    results = []
    for count in args.counts:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_zip(args.photos, count, folder / "val.zip")
            (folder / "config.yaml").write_text("images: {val: {source: val.zip}}")
            results.append(measure(folder))

    (small, small_time), (large, large_time) = results
    print(f"{'images':24}{args.counts[0]:>10,}{args.counts[1]:>10,}{'ratio':>8}")
    rows = [(f"{script}, MB", small[script], peak) for script, peak in large.items()]
    for label, first, second in [*rows, ("whole command, s", small_time, large_time)]:
        print(f"{label:24}{first:10.0f}{second:10.0f}{second / (first or float('nan')):8.1f}")
    if max(large.values()) >= WORKER_LIMIT_MB:
        raise SystemExit(f"a process went over {WORKER_LIMIT_MB} MB")


if __name__ == "__main__":
    main()
