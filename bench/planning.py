"""How long Snakemake takes to plan an export of ImageNet-train's size, beside one of 1,000 images.

    ./run python bench/planning.py [--count 1281167] [--shards 256]

It prints the table of docs/clusters.md. Planning reads no image, so the files are empty. A finished
result is a real export of one image, padded with empty tensors that its manifest lists.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
import zipfile
from collections.abc import Iterable
from pathlib import Path

from tensormill.core.digests import file_digest
from tensormill.core.file_states import state_of_files
from tensormill.core.ownership import OwnedFolder
from tensormill.core.upgrade import ANY_CONTENT

RESULT = Path("results/images/val/tresnet")
SMALL = 1_000


def configure(folder: Path, source: str, shards: int) -> None:
    (folder / "config.yaml").write_text(f"images: {{val: {{source: {source}, shards: {shards}}}}}")


def run(folder: Path, *arguments: str) -> str:
    command = ["tensormill", "run", "--cores", "2", "prep_bin", *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def planning_seconds(folder: Path, expected: str) -> float:
    times = []
    for _ in range(3):
        started = time.monotonic()
        output = run(folder, "-n")
        times.append(time.monotonic() - started)
        if expected not in output:
            raise SystemExit(f"the plan lacks '{expected}':\n{output[-2000:]}")
    return statistics.median(times)


def touch_all(root: Path, names: Iterable[str]) -> None:
    for name in names:
        os.close(os.open(f"{root}/{name}", os.O_CREAT, 0o644))


def measure(folder: Path, count: int, shards: int) -> dict[str, float]:
    seconds = {}
    with zipfile.ZipFile(folder / "val.zip", "w") as archive:
        archive.writestr("a.ppm", b"P6 1 1 255 abc")
    configure(folder, "val.zip", shards)
    seconds["an archive, nothing done yet"] = planning_seconds(folder, f"{shards}/{shards}")

    for label in range(1000):
        (folder / "val" / f"n{label:08}").mkdir(parents=True)
    touch_all(folder / "val", (f"n{n % 1000:08}/{n}.JPEG" for n in range(count)))
    configure(folder, "val", shards)
    seconds["a folder, nothing done yet"] = planning_seconds(folder, f"{shards}/{shards}")

    configure(folder, "val.zip", 1)
    run(folder)
    tensors = [f"bin/n{n % 1000:08}_{n}.bin" for n in range(count - 1)]
    touch_all(folder / RESULT, tensors)
    path = folder / RESULT / "manifest.json"
    manifest = json.loads(path.read_text())
    status = path.stat()
    manifest["outputs"] |= dict.fromkeys(tensors, "0" * 64)
    path.write_text(json.dumps(manifest, indent=2))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    owned = OwnedFolder(folder / RESULT, "images")
    owned.claim({"manifest.json": file_digest(path)} | dict.fromkeys(tensors, ANY_CONTENT))
    tally = folder / RESULT / ".tensormill/tally.json"
    state = {"tensors": state_of_files(folder / RESULT / "bin", ".bin")}
    tally.write_text(json.dumps(json.loads(tally.read_text()) | state))
    seconds["an archive, all done"] = planning_seconds(folder, "Nothing to be done")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_281_167)
    parser.add_argument("--shards", type=int, default=256)
    args = parser.parse_args()
    results = []
    for count, shards in ((SMALL, 8), (args.count, args.shards)):
        with tempfile.TemporaryDirectory() as name:
            results.append(measure(Path(name), count, shards))
    print(f"| `-n` on | {SMALL:,} images | {args.count:,} | ratio |\n|---|---|---|---|")
    for case, large in results[1].items():
        small = results[0][case]
        print(f"| {case} | {small:.1f} s | {large:.1f} s | {large / small:.1f} |")


if __name__ == "__main__":
    main()
