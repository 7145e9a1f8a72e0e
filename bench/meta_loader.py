"""Episodes a second, time to open and memory of the meta loaders, beside a per-class randperm.

    PYTHONPATH=scripts python bench/meta_loader.py [--seconds 3] [--threads 1]

It needs a Python with torch, 5.3 GB in TMPDIR and 6 GB of memory.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensormill.meta import MetaTrainDatabase
from tensormill.meta.assemble import copy_for_mapping
from tensormill.meta.bylabel import write_bylabel
from tensormill.meta.names import split_file
from tensormill.meta.tasks.table import Tasks
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save

CLASSES, IMAGES, WIDTH, SAMPLES = 1000, 1280, 512, 20
TRAINING_TASKS = 9800  # 70% of the published 14,000
WORKLOADS = {
    "predictor": ("10-990 classes", range(10, 1000, 10)),
    "generator": ("20 classes", [20]),
}
LEAST_RATIO, MOST_SECONDS_TO_OPEN, ROUNDS = 4, 0.1, 5


class Randperm:
    """The usual way: everything in memory, and a shuffle of each class for each episode."""

    def __init__(self, folder: Path, role: str) -> None:
        self.features = torch.load(folder / "imgnet32bylabel.pt")
        self.tasks = torch.load(folder / split_file(role, "bench", "train"))

    def __getitem__(self, index: int) -> Any:
        chosen = (self.features[label.item()][0] for label in self.tasks["class"][index])
        x = torch.cat([rows[torch.randperm(len(rows))[:SAMPLES]] for rows in chosen])
        target = (self.tasks["acc"][index] - self.tasks["mean"]) / self.tasks["std"] / 100
        return x, self.tasks["net"][index], torch.tensor([[target]])


def write_folder(folder: Path) -> None:
    chance = np.random.default_rng(0)
    rows: Any = partial(chance.random, (IMAGES, WIDTH), np.float32)
    classes = [Tensor.lazy((IMAGES, WIDTH), "<f4", rows) for _ in range(CLASSES)]
    write_bylabel(folder / "packed.pt", classes)
    copy_for_mapping(folder / "packed.pt", folder / "imgnet32bylabel.pt")  # as the workflow does
    (folder / "packed.pt").unlink()
    for role, (_, counts) in WORKLOADS.items():
        ways = chance.choice(counts, TRAINING_TASKS)
        lengths = {"ks": 20, "e": 20, "d": 5}
        tasks = Tasks(
            chance.uniform(40, 90, len(ways)).tolist(),
            [np.sort(chance.choice(CLASSES, count, replace=False)) for count in ways],
            [{key: chance.integers(2, 8, n).tolist() for key, n in lengths.items()} for _ in ways],
            [300.0] * len(ways),
        )
        save(folder / split_file(role, "bench", "train"), tasks.as_split_file(*tasks.spread(role)))


def timed(work: Callable[[], Any]) -> tuple[Any, float, float]:
    """Its result, wall seconds and CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), time.perf_counter() - wall, time.process_time() - cpu


def run_episodes(dataset: Any, indexes: range) -> None:
    for index in indexes:
        dataset[index % TRAINING_TASKS]


def private_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1000


def compare(folder: Path, role: str, seconds: float) -> list[str]:
    """Print one workload's figures, and return the targets that it missed."""
    name = WORKLOADS[role][0]
    opener = partial(MetaTrainDatabase, folder, SAMPLES, role == "predictor", seed=0)
    start = private_megabytes()
    ours = opener()
    our_memory = private_megabytes() - start
    opening = [
        statistics.median(t) for t in zip(*(timed(opener)[1:] for _ in range(9)), strict=True)
    ]
    theirs, their_opening, _ = timed(partial(Randperm, folder, role))
    their_memory = private_megabytes() - start - our_memory

    # A training run soon has every page mapped; the rounds then alternate, on the same tasks.
    warm_up = range(200 if role == "predictor" else 5000)
    run_episodes(ours, warm_up)
    count = max(int(seconds / timed(partial(run_episodes, theirs, range(20)))[1] * 20), 20)
    rounds = [
        [
            timed(partial(run_episodes, one, range(n * count, (n + 1) * count)))[1:]
            for one in (theirs, ours)
        ]
        for n in range(ROUNDS)
    ]
    (their_wall, their_cpu), (our_wall, our_cpu) = np.median(rounds, axis=0)
    print(
        f"{name}\n"
        f"  episodes a second: randperm {count / their_wall:,.0f}, ours {count / our_wall:,.0f}: "
        f"{their_wall / our_wall:.1f}x ({their_cpu / our_cpu:.1f}x by CPU time)\n"
        f"  seconds to open: randperm {their_opening:.2f}, ours {opening[0]:.3f} "
        f"({opening[1]:.3f} of CPU)"
    )
    if role == "predictor":  # the next workload reuses this one's freed memory
        print(f"  private memory, MB: randperm {their_memory:,.0f}, ours {our_memory:,.0f}")
    met = {
        f"{name}: under {LEAST_RATIO}x": their_wall / our_wall >= LEAST_RATIO,
        f"{name}: over {MOST_SECONDS_TO_OPEN} s to open": opening[0] < MOST_SECONDS_TO_OPEN,
    }
    return [target for target, reached in met.items() if not reached]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="of the baseline, each round")
    parser.add_argument("--threads", type=int, default=1, help="a DataLoader's worker has one")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    with tempfile.TemporaryDirectory() as name:
        write_folder(Path(name))
        missed = [one for role in WORKLOADS for one in compare(Path(name), role, args.seconds)]
    if missed:
        raise SystemExit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
