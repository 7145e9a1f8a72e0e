"""The whole prep_bin command on photos, beside the usual scripts.

    ./run python bench/prep_bin_speed.py PHOTOS [--count 20000] [--repeats 3] [--cases ...]
        [--pip TENSORMILL] [--earlier TENSORMILL] [--keep FOLDER]

PHOTOS is a folder of JPEGs, from which the count is made. `yolo` takes a quarter of the count.
20,000 need 40 GB in TMPDIR, `unzip` and `tar`, and 90 minutes on two cores. --pip names the
`tensormill` to time, best that of a plain pip install, and --earlier that of another release.
--keep works in FOLDER, and leaves the photos and their archives there for the next run.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from photo_sets import prep_bin, write_varied_folder
from rounds import EARLIER, OURS, Rounds, start_afresh, warm_up
from tensormill.cli.rule_env import rule_python
from tensormill.core.cores import usable_cores

TIMM = "timm's loader"
POOLS = {"pillow": ("a Pillow pool", "images"), "opencv": ("an OpenCV pool", "opencv")}
# It rewrites 2 GB over and over at up to 200 MB/s, as a download or a training run might.
WRITER = """
import os, time
block = os.urandom(10**7)
while True:
    with open("busy", "wb") as file:
        for _ in range(200):
            file.write(block)
            time.sleep(0.05)
"""


class Bench:
    def __init__(self, folder: Path, repeats: int, pip: str, earlier: str | None) -> None:
        self._folder = folder
        self._repeats = repeats
        self._pip = pip
        self._earlier = earlier
        self._data = folder / "data"

    def folder(self) -> None:
        rounds = self._rounds("from a folder")
        for _ in range(self._repeats):
            self._other(rounds, TIMM, rival("timm", "torch"), "data")
            for name, (label, env) in POOLS.items():
                self._other(rounds, label, rival(name, env), "data")
            self._other(rounds, "only decoding and writing", rival("floor", "images"), "data")
            self._other(rounds, "tensormill bin", [self._pip, "bin", "data", "out"], "data")
            self._ours(rounds, "data")
            with changed_by_one_percent(self._data):
                self._ours(rounds, "data", "after a 1% change")
            start_afresh(self._folder)
        rounds.print()

    def zip(self) -> None:
        rounds = self._rounds("from a zip")
        unzip = "unzip -q data.zip -d unpacked"
        if not (self._folder / "changed.zip").exists():
            self._write_zip("data.zip")
            with changed_by_one_percent(self._data):
                self._write_zip("changed.zip")
        for _ in range(self._repeats):
            self._other(rounds, f"unzip, {TIMM}", unpack_for_timm(unzip), "data.zip")
            self._ours(rounds, "data.zip")
            self._swap("data.zip", "changed.zip")
            self._ours(rounds, "data.zip", "after a 1% change")
            self._swap("data.zip", "changed.zip")
            start_afresh(self._folder)
        rounds.print()

    def tar(self) -> None:
        rounds = self._rounds("from a tar")
        untar = "mkdir unpacked && tar -xf data.tar -C unpacked"
        if not (self._folder / "data.tar").exists():
            subprocess.run(["tar", "-cf", "data.tar", "data"], cwd=self._folder, check=True)
        for _ in range(self._repeats):
            self._other(rounds, f"tar, {TIMM}", unpack_for_timm(untar), "data.tar")
            self._ours(rounds, "data.tar")
            start_afresh(self._folder)
        rounds.print()

    def cold(self) -> None:
        self._beside_timm("with no photo in the cache", evict)

    def busy(self) -> None:
        with subprocess.Popen([sys.executable, "-c", WRITER], cwd=self._folder) as writer:
            try:
                self._beside_timm("while another process writes", cache)
            finally:
                writer.kill()
        (self._folder / "busy").unlink()

    def yolo(self) -> None:
        rounds = self._rounds("yolo, on a quarter")
        if not (self._folder / "quarter").exists():
            folders = sorted(self._data.iterdir())
            for folder in folders[: len(folders) // 4]:
                shutil.copytree(folder, self._folder / "quarter" / folder.name)
        for _ in range(self._repeats):
            self._other(rounds, "an OpenCV pool", rival("yolo", "opencv", "quarter"), "quarter")
            self._ours(rounds, "quarter", recipe="yolo")
            start_afresh(self._folder)
        rounds.print()

    def _beside_timm(self, title: str, ready: Callable[[Path], None]) -> None:
        rounds = self._rounds(title)
        for _ in range(self._repeats):
            self._other(rounds, TIMM, rival("timm", "torch"), "data", ready)
            self._ours(rounds, "data", ready=ready)
            start_afresh(self._folder)
        rounds.print()

    def _rounds(self, title: str) -> Rounds:
        return Rounds(title, self._folder)

    def _other(
        self,
        rounds: Rounds,
        label: str,
        command: Sequence[str | Path],
        source: str,
        ready: Callable[[Path], None] | None = None,
    ) -> None:
        (ready or cache)(self._folder / source)
        rounds.time(label, command, "out")
        start_afresh(self._folder)

    def _ours(
        self,
        rounds: Rounds,
        source: str,
        label: str = OURS,
        recipe: str = "tresnet",
        ready: Callable[[Path], None] | None = None,
    ) -> None:
        (self._folder / "config.yaml").write_text(config(source, recipe))
        out = f"results/images/val/{recipe}/bin"
        if self._earlier and label == OURS:
            (ready or cache)(self._folder / source)
            rounds.time(EARLIER, prep_bin(self._earlier), out)
            start_afresh(self._folder)
        (ready or cache)(self._folder / source)
        rounds.time(label, prep_bin(self._pip), out)

    def _write_zip(self, name: str) -> None:
        """Deflated, as `zip` and Windows make them."""
        path = self._folder / name
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for photo in sorted(self._data.glob("*/*")):
                archive.write(photo, photo.relative_to(self._folder))

    def _swap(self, first: str, second: str) -> None:
        for old, new in ((first, "swapped"), (second, first), ("swapped", second)):
            (self._folder / old).rename(self._folder / new)


def config(source: str, recipe: str) -> str:
    return f"images: {{val: {{source: {source}, recipes: [{recipe}]}}}}"


def rival(name: str, env: str, photos: str = "data") -> list[str | Path]:
    script = Path(__file__).absolute().with_name("prep_bin_rivals.py")
    return [rule_python(env), "-s", script, name, photos, "out", str(usable_cores())]


def unpack_for_timm(unpack: str) -> list[str | Path]:
    return ["sh", "-c", f'{unpack} && "$@"', "sh", *rival("timm", "torch", "unpacked/data")]


def cache(source: Path) -> None:
    """The last run's output may have pushed it out of the system's cache."""
    for path in source.glob("*/*") if source.is_dir() else [source]:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def evict(source: Path) -> None:
    os.sync()
    for path in source.glob("*/*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def changed_by_one_percent(data: Path) -> Iterator[None]:
    """As many images are added, as are replaced, as are removed."""
    files = sorted(data.glob("*/*"))
    trios = [files[start : start + 3] for start in range(0, len(files) - 2, 300)]
    before = {file: file.read_bytes() for _, *others in trios for file in others}
    for model, replaced, removed in trios:
        shutil.copyfile(model, model.with_suffix(".new.JPEG"))
        shutil.copyfile(model, replaced)
        removed.unlink()
    yield
    for model, _, _ in trios:
        model.with_suffix(".new.JPEG").unlink()
    for file, content in before.items():
        file.write_bytes(content)


def main() -> None:
    cases = ["folder", "zip", "tar", "cold", "busy", "yolo"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--pip", default="tensormill")
    parser.add_argument("--earlier")
    parser.add_argument("--keep", type=Path)
    args = parser.parse_args()
    print(f"{args.count:,} photos on {usable_cores()} cores. Ratios are times over tensormill's.")
    with tempfile.TemporaryDirectory() as name:
        folder = args.keep.absolute() if args.keep else Path(name)
        write_varied_folder(args.photos, 8, folder / "few")
        warm_up(folder, config("few", "tresnet, yolo"), [args.pip, args.earlier])
        subprocess.run([args.pip, "bin", "few", "out"], cwd=folder, check=True, capture_output=True)
        start_afresh(folder)
        if len(list(folder.glob("data/*/*"))) != args.count:
            if (folder / "data").exists():
                raise SystemExit(f"{folder} has another number of photos. Name another folder.")
            write_varied_folder(args.photos, args.count, folder / "data")
        bench = Bench(folder, args.repeats, args.pip, args.earlier)
        for case in args.cases:
            getattr(bench, case)()


if __name__ == "__main__":
    main()
