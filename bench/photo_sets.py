"""Large datasets for the benchmarks, made from a folder of photos, and timing on them."""

import os
import random
import subprocess
import time
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

from PIL import JpegImagePlugin

from tensormill.core.cores import usable_cores

_MAX_TRIMMED = 0.08  # of each side


def prep_bin(program: str = "tensormill") -> list[str]:
    return [program, "run", "--cores", str(max(usable_cores(), 8)), "prep_bin"]


def repeated(photos: Path, count: int) -> Iterator[tuple[Path, str]]:
    for number, photo in enumerate(islice(cycle(sorted(photos.iterdir())), count)):
        yield photo, f"n{number % 1000:08}/val_{number:08}.JPEG"


def write_varied_folder(photos: Path, count: int, folder: Path) -> None:
    """Each copy is trimmed at random, so that nothing cached for one size serves many photos."""
    originals, names = zip(*repeated(photos, count), strict=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_trimmed, originals, [folder / name for name in names], chunksize=100))


def _write_trimmed(photo: Path, out: Path) -> None:
    """It keeps the original's quality and kind of JPEG, which decide the cost of decoding."""
    chance = random.Random(out.name)
    out.parent.mkdir(parents=True, exist_ok=True)
    with photo.open("rb") as file:
        image = JpegImagePlugin.JpegImageFile(file)
        width, height = (round(side * chance.uniform(1 - _MAX_TRIMMED, 1)) for side in image.size)
        image.crop((0, 0, width, height)).save(
            out,
            "JPEG",
            qtables=image.quantization,
            subsampling=JpegImagePlugin.get_sampling(image),
            progressive="progressive" in image.info,
        )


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
