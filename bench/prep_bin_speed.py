"""The whole prep_bin command beside the usual scripts, and again after a small change.

    ./run python bench/prep_bin_speed.py PHOTOS [--count 20000] [--repeats 3] [--zip]
        [--beside CHECKOUT]

PHOTOS is a folder of JPEGs, repeated to reach the count. 20,000 need 15 GB in TMPDIR. With --zip,
ours starts from a zip of the folder, and runs alone. --beside also times another checkout of
tensormill, such as the last release, which must not be quicker.
"""

import argparse
import hashlib
import shutil
import statistics
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from photo_sets import PREP_BIN, seconds, write_folder
from tensormill.cli.rule_env import rule_python
from tensormill.core.cores import usable_cores

OURS, UPDATE = "tensormill, the whole command", "tensormill, after a 1% change"
# Name, its label, its env, and how many times as long as ours it must take.
RIVALS = {
    "timm": ("timm's loader", "torch", 2.0),
    "pillow": ("a Pillow pool", "images", 1.25),
    "opencv": ("an OpenCV pool", "opencv", 0.0),
    "floor": ("decode and write alone", "images", 0.0),
}
OTHER = "the other checkout"
BIN = "results/images/val/tresnet/bin"
COMPARED = 200


def digest(folder: Path) -> str:
    files = (folder / f"val_{number:08}.bin" for number in range(COMPARED))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


def timed(command: Sequence[str | Path], folder: Path) -> float:
    """With the photos in the system's cache, out of which the last run's output has pushed them."""
    for photo in folder.glob("data/*/*"):
        photo.read_bytes()
    return seconds(command, folder)


def ours(folder: Path, zipped: bool, command: Sequence[str | Path] = PREP_BIN) -> float:
    source = "data.zip" if zipped else "data"
    (folder / "config.yaml").write_text(f"images: {{val: {{source: {source}}}}}")
    if not zipped:
        return timed(command, folder)
    with zipfile.ZipFile(folder / source, "w") as archive:
        for photo in sorted(folder.glob("data/*/*")):
            archive.write(photo, photo.relative_to(folder))
    return seconds(command, folder)


def start_afresh(folder: Path) -> None:
    for made in ("results", "work", ".snakemake"):
        shutil.rmtree(folder / made)


def change_one_percent(data: Path, turn: int) -> None:
    """As many images are added, as are replaced, as are removed."""
    files = sorted(data.glob("*/*"), key=lambda file: file.name)[COMPARED:]
    for place in range(1, len(files) - 2, 300):
        added, replaced, removed = files[place : place + 3]
        shutil.copyfile(added, added.with_stem(f"{added.stem}_{turn}"))
        shutil.copyfile(added, replaced)
        removed.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--rivals", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--zip", action="store_true")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT")
    args = parser.parse_args()
    other = args.beside and [args.beside.absolute() / ".venv/bin/tensormill", *PREP_BIN[1:]]
    pythons = {name: rule_python(RIVALS[name][1]) for name in args.rivals if not args.zip}
    script = Path(__file__).absolute().with_name("prep_bin_rivals.py")
    times: dict[str, list[float]] = defaultdict(list)
    digests, cores = {}, str(usable_cores())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        seconds(["tensormill", "init"], folder)
        for demo in filter(None, (other, PREP_BIN)):  # to build the envs and compile the kernels
            seconds(demo, folder)
            start_afresh(folder)
        write_folder(args.photos, args.count, folder / "data")
        for turn in range(args.repeats):
            for rival, python in pythons.items():
                command = [str(python), "-s", str(script), rival, "data", "out", cores]
                times[RIVALS[rival][0]].append(timed(command, folder))
                digests[RIVALS[rival][0]] = digest(folder / "out")
                shutil.rmtree(folder / "out")
            if other:
                times[OTHER].append(ours(folder, args.zip, other))
                digests[OTHER] = digest(folder / BIN)
                start_afresh(folder)
            times[OURS].append(ours(folder, args.zip))
            change_one_percent(folder / "data", turn)
            times[UPDATE].append(ours(folder, args.zip))
            digests[OURS] = digests[UPDATE] = digest(folder / BIN)
            start_afresh(folder)

    medians = {label: statistics.median(runs) for label, runs in times.items()}
    print(f"{args.count:,} photos on {usable_cores()} cores: seconds, times ours, the same bytes")
    for label, median in medians.items():
        same = "yes" if digests[label] == digests[OURS] else "no"
        runs = " ".join(f"{run:.1f}" for run in times[label])
        print(f"{label:32}{median:7.1f}{median / medians[OURS]:7.2f}  {same:5}({runs})")
    least = {RIVALS[rival][0]: RIVALS[rival][2] for rival in pythons}
    least |= {OTHER: 1.0} if other else {}
    missed = [label for label, ratio in least.items() if medians[label] < ratio * medians[OURS]]
    if missed := missed + [UPDATE] * (medians[UPDATE] >= medians[OURS] / 3):
        raise SystemExit(f"target missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
