"""Time and peak memory of `tensormill weights`, beside the usual script and `cp`.

    ./run python bench/weights_speed.py [--repeats 3] [--times 4]

It makes a BERT-base checkpoint with Adam's slots (1.3 GB), then one with `--times` as many layers
and words. It needs Linux, 7 GB of memory for the usual script, and 13 GB in TMPDIR.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from tensormill.cli.rule_env import rule_python

SPEED_TARGETS = {"protocol 2": 3, "protocol 4": 8}
MEMORY_LIMIT_MB = 200
MAX_MEMORY_GROWTH = 1.1
USUAL = "usual script"
USUAL_SCRIPT = """
import pickle, sys, tensorflow as tf
prefix, out = sys.argv[1:]
arrays = {name: tf.train.load_variable(prefix, name) for name, _ in tf.train.list_variables(prefix)}
with open(out, "wb") as file:
    pickle.dump(arrays, file, protocol=2)
"""
# A folder gets a manifest and tensors.tsv, and so two SHA-256 passes. One file gets neither.
ARGUMENTS = {
    "protocol 2, folder": ["out"],
    "protocol 4, folder": ["out", "--protocol", "4"],
    "protocol 2, one file": ["out/weights.pickle"],
    "protocol 4, one file": ["out/weights.pickle", "--protocol", "4"],
    "safetensors, folder": ["out", "--format", "safetensors"],
}


class Cost(NamedTuple):
    wall: float
    synced: float  # until all that it wrote is on the disk
    cpu: float
    megabytes: float


def write_checkpoint(prefix: Path, times: int) -> None:
    # Imported in a child: on Linux, a command's peak memory starts from its parent's.
    from tensormill.weights.demo import random_bert, write_bundle

    write_bundle(prefix, random_bert(layers=12 * times, hidden=768, words=30_522 * times))


def measure(command: list[str], folder: Path) -> Cost:
    """The checkpoint is in the page cache, and nothing is left waiting to be written."""
    for path in folder.glob("model.*"):
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    (folder / "out").mkdir()
    os.sync()
    with (folder / "log").open("w") as log:
        started = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall = time.monotonic() - started
    os.sync()
    synced = time.monotonic() - started
    if process.returncode:
        raise SystemExit((folder / "log").read_text())
    shutil.rmtree(folder / "out")
    return Cost(wall, synced, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def median(costs: list[Cost]) -> Cost:
    return Cost(
        wall=statistics.median(cost.wall for cost in costs),
        synced=statistics.median(cost.synced for cost in costs),
        cpu=statistics.median(cost.cpu for cost in costs),
        megabytes=statistics.median(cost.megabytes for cost in costs),
    )


def compare(commands: dict[str, list[str]], times: int, repeats: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as name, ProcessPoolExecutor(1) as child:
        folder = Path(name)
        child.submit(write_checkpoint, folder / "model", times).result()
        print(f"\n{sum(path.stat().st_size for path in folder.iterdir()) / 1e9:.2f} GB")
        rounds = [{k: measure(v, folder) for k, v in commands.items()} for _ in range(repeats)]
    costs = {key: median([measured[key] for measured in rounds]) for key in commands}
    print(f"{'':22}{'wall s':>8}{'synced':>8}{'CPU s':>8}{'MB':>8}")
    for key, cost in costs.items():
        line = f"{key:22}{cost.wall:8.2f}{cost.synced:8.2f}{cost.cpu:8.2f}{cost.megabytes:8.0f}"
        if USUAL in costs:
            # Ours wait for the disk, so the others are timed until their files are on it too.
            usual = costs[USUAL]
            worst = min(measured[USUAL].synced / measured[key].synced for measured in rounds)
            line += f"{usual.synced / cost.synced:8.1f}x synced, at least{worst:6.1f}x,"
            line += f"{usual.cpu / cost.cpu:6.1f}x by CPU"
        print(line)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--times", type=int, default=4)
    args = parser.parse_args()
    ours = {key: ["tensormill", "weights", "model", *words] for key, words in ARGUMENTS.items()}
    others = {
        USUAL: [str(rule_python("tensorflow")), "-c", USUAL_SCRIPT, "model", "out/weights.pickle"],
        "cp": ["cp", "--reflink=never", "model.data-00000-of-00001", "out"],
    }
    base = compare(others | ours, 1, args.repeats)
    large = compare(ours, args.times, 1)

    missed = [
        f"{key} is under {target}x the usual script's speed"
        for protocol, target in SPEED_TARGETS.items()
        for key in ours
        if key.startswith(protocol) and base[USUAL].synced < target * base[key].synced
    ]
    for key in ours:
        if large[key].megabytes > min(MEMORY_LIMIT_MB, base[key].megabytes * MAX_MEMORY_GROWTH):
            missed.append(f"{key} needs over {MEMORY_LIMIT_MB} MB, or more for the larger one")
    if missed:
        raise SystemExit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
