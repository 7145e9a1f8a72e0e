"""Each job's time and peak memory at two sizes, and what they come to at full size.

    ./run python bench/job_costs.py PHOTOS [images] [proofs] [timm] [onnx] [meta]

It prints the table of docs/clusters.md. PHOTOS is a folder of JPEGs, repeated to reach each size.
Every export and feature set is one shard, and one job runs at a time. `images` needs 7 GB in
TMPDIR, and `timm` and `onnx` download resnet18.a1_in1k.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from job_watch import Cost, watch
from photo_sets import write_zip
from tensormill.meta.bylabel import write_bylabel
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save

IMAGENET = 1_281_167
MODEL = "resnet18.a1_in1k"
EXPORT_ONNX = f"""
from pathlib import Path
from support.oracle import ask_oracle
question = {{"model": "{MODEL}", "path": "model.onnx"}}
ask_oracle("tests/oracles/torch-tests.yaml", "export_onnx.py", question, Path())
"""
Config = dict[str, Any]


def images(photos: Path, count: int, folder: Path) -> Config:
    write_zip(photos, count, folder / "val.zip")
    return {"images": {"val": {"source": "val.zip", "shards": 1}}}


def proofs(_: Path, count: int, folder: Path) -> Config:
    """What these cost does not depend on the pictures, so they are tiny."""
    chance = np.random.default_rng(0)
    with zipfile.ZipFile(folder / "val.zip", "w") as val:
        (folder / "device").mkdir()
        for number in range(count):
            picture = b"P6 8 8 255 " + chance.bytes(192)
            val.writestr(f"val/n{number % 1000:08}/val_{number:08}.ppm", picture)
            chance.random(1000, np.float32).tofile(folder / "device" / f"val_{number:08}_0.bin")
    return {
        "images": {"val": {"source": "val.zip", "shards": 1, "recipes": ["tiny"]}},
        "recipes": {"tiny": {"extends": "tresnet", "size": 8}},
        "scores": {"board": {"images": "val/tiny", "outputs": "device"}},
    }


def timm(photos: Path, count: int, folder: Path) -> Config:
    scores = {"timm": {"images": "val/tresnet", "timm": MODEL}}
    return images(photos, count, folder) | {"scores": scores}


def onnx(photos: Path, count: int, folder: Path) -> Config:
    tests = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parents[1] / "tests")}
    subprocess.run([sys.executable, "-c", EXPORT_ONNX], cwd=folder, env=tests, check=True)
    scores = {"onnx": {"images": "val/tresnet", "onnx": "model.onnx"}}
    return images(photos, count, folder) | {"scores": scores}


def meta(_: Path, count: int, folder: Path) -> Config:
    """A task for every six images, as MetaD2A's database has for ImageNet32."""
    chance = np.random.default_rng(0)
    (folder / "raw").mkdir()
    for number, rows in enumerate(np.array_split(np.arange(count), 10), 1):
        pixels = chance.integers(0, 256, (len(rows), 3072), np.uint8)
        batch = {"data": pixels, "labels": (rows % 1000 + 1).tolist()}
        (folder / "raw" / f"train_data_batch_{number}").write_bytes(pickle.dumps(batch))
    features = chance.random((count // 1000, 512), np.float32)
    write_bylabel(folder / "made.pt", [Tensor.of(features) for _ in range(1000)])
    net = {"ks": [3] * 20, "e": [4] * 20, "d": [2] * 5}
    classes = (np.sort(chance.choice(1000, 32, replace=False)) for _ in range(count // 6))
    tasks = [
        {"top1": chance.random() * 99, "net": net, "class": Tensor.of(chosen), "flops": 1.0}
        for chosen in classes
    ]
    save(folder / "tasks.pt", tasks)
    sets = {"imgnet32": "raw", "made": "made.pt"}
    entry = {"features": sets, "predictor": "tasks.pt", "shards": 1, "device": "cpu"}
    return {"meta": {"ofa": entry | {"model": MODEL}}}


@dataclass(frozen=True)
class Scenario:
    prepare: Callable[[Path, int, Path], Config]
    targets: list[str]
    counts: tuple[int, int]
    scripts: tuple[str, ...] = ()  # those to show; by default all
    extrapolate_memory: bool = True  # not from a few hundred images, where noise is all


SCENARIOS = {
    "images": Scenario(images, ["prep_bin"], (1_000, 8_000)),
    "proofs": Scenario(
        proofs,
        ["parity", "scores"],
        (4_000, 40_000),
        scripts=("check_parity", "get_outputs", "write_score"),
    ),
    "timm": Scenario(
        timm, ["scores"], (96, 400), scripts=("get_outputs",), extrapolate_memory=False
    ),
    "onnx": Scenario(
        onnx, ["scores"], (96, 400), scripts=("get_outputs",), extrapolate_memory=False
    ),
    "meta": Scenario(meta, ["meta"], (4_000, 24_000)),
}


def at_full_size(counts: tuple[int, int], small: float, large: float) -> float:
    return large + max(large - small, 0) / (counts[1] - counts[0]) * (IMAGENET - counts[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help="default: all")
    args = parser.parse_args()
    print(f"| job | images | seconds | MB | at {IMAGENET:,}, minutes | MB |\n{'|---' * 6}|")
    for scenario in (SCENARIOS[name] for name in args.scenarios):
        results = []
        counts = scenario.counts
        for count in counts:
            with tempfile.TemporaryDirectory() as name:
                config = scenario.prepare(args.photos, count, Path(name))
                Path(name, "config.yaml").write_text(yaml.safe_dump(config))
                command = ["tensormill", "run", "--cores", "1", *scenario.targets]
                results.append(watch(command, Path(name), seconds_between_looks=0.02))
        small_run, large_run = results
        for script in scenario.scripts or [name for name in large_run if name != "snakemake"]:
            large = large_run[script]
            small = small_run.get(script, Cost(0, large.megabytes))  # it ended between two looks
            seconds = at_full_size(counts, small.seconds, large.seconds)
            megabytes = at_full_size(counts, small.megabytes, large.megabytes)
            cells = [
                f"`{script}`",
                f"{counts[0]:,} / {counts[1]:,}",
                f"{small.seconds:.1f} / {large.seconds:.1f}",
                f"{small.megabytes:.0f} / {large.megabytes:.0f}",
                f"{seconds / 60:,.1f}",
                f"{round(megabytes, -1):,.0f}" if scenario.extrapolate_memory else "",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
