"""Large datasets for the benchmarks, made by repeating a folder of photos, and timing on them."""

import os
import shutil
import subprocess
import time
import zipfile
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

PREP_BIN = ("tensormill", "run", "--cores", "8", "prep_bin")


def repeated(photos: Path, count: int) -> Iterator[tuple[Path, str]]:
    for number, photo in enumerate(islice(cycle(sorted(photos.iterdir())), count)):
        yield photo, f"n{number % 1000:08}/val_{number:08}.JPEG"


def write_folder(photos: Path, count: int, folder: Path) -> None:
    for photo, name in repeated(photos, count):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo, folder / name)


def write_zip(photos: Path, count: int, path: Path, method: int = zipfile.ZIP_STORED) -> None:
    with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
        for photo, name in repeated(photos, count):
            archive.write(photo, f"val/{name}")


def seconds(command: Sequence[str | Path], folder: Path) -> float:
    """The wall time of a command, which starts with nothing waiting to be written to disk."""
    os.sync()
    started = time.monotonic()
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if run.returncode:
        raise SystemExit(run.stdout.decode(errors="replace"))
    return time.monotonic() - started
