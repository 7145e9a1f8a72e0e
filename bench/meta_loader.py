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
from typing import Any, NamedTuple

import numpy as np
import torch

from tensormill.meta import MetaTrainDatabase
from tensormill.meta.assemble import copy_for_mapping
from tensormill.meta.bylabel import write_bylabel
from tensormill.meta.names import split_file
from tensormill.meta.tasks.table import Tasks
from tensormill.torchfile.values import Tensor
from tensormill.torchfile.writer import save

CLASSES = 1000
IMAGES = 1280
WIDTH = 512
SAMPLES = 20
TRAINING_TASKS = 9800  # 70% of the published 14,000
WORKLOADS = {
    "predictor": ("10-990 classes", range(10, 1000, 10)),
    "generator": ("20 classes", [20]),
}
MIN_RATIO = 4
MAX_SECONDS_TO_OPEN = 0.1
ROUNDS = 5


class Timing(NamedTuple):
    wall: float
    cpu: float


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
    rng = np.random.default_rng(0)
    rows: Any = partial(rng.random, (IMAGES, WIDTH), np.float32)
    classes = [Tensor.lazy((IMAGES, WIDTH), "<f4", rows) for _ in range(CLASSES)]
    write_bylabel(folder / "packed.pt", classes)
    copy_for_mapping(folder / "packed.pt", folder / "imgnet32bylabel.pt")  # as the workflow does
    (folder / "packed.pt").unlink()
    for role, (_, counts) in WORKLOADS.items():
        ways = rng.choice(counts, TRAINING_TASKS)
        lengths = {"ks": 20, "e": 20, "d": 5}
        tasks = Tasks(
            rng.uniform(40, 90, len(ways)).tolist(),
            [np.sort(rng.choice(CLASSES, count, replace=False)) for count in ways],
            [{key: rng.integers(2, 8, n).tolist() for key, n in lengths.items()} for _ in ways],
            [300.0] * len(ways),
        )
        save(folder / split_file(role, "bench", "train"), tasks.as_split_file(*tasks.spread(role)))


def timed(work: Callable[[], Any]) -> tuple[Any, Timing]:
    wall = time.perf_counter()
    cpu = time.process_time()
    result = work()
    return result, Timing(time.perf_counter() - wall, time.process_time() - cpu)


def median(timings: list[Timing]) -> Timing:
    return Timing(
        wall=statistics.median(timing.wall for timing in timings),
        cpu=statistics.median(timing.cpu for timing in timings),
    )


def time_episodes(dataset: Any, indexes: range) -> Timing:
    def run() -> None:
        for index in indexes:
            dataset[index % TRAINING_TASKS]

    _, timing = timed(run)
    return timing


def private_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0]) / 1000


def compare(folder: Path, role: str, seconds: float) -> list[str]:
    """Print one workload's figures, and return the targets that it missed."""
    name, _ = WORKLOADS[role]
    opener = partial(MetaTrainDatabase, folder, SAMPLES, role == "predictor", seed=0)
    start = private_megabytes()
    ours = opener()
    our_memory = private_megabytes() - start
    opening = median([timed(opener)[1] for _ in range(9)])
    theirs, their_opening = timed(partial(Randperm, folder, role))
    their_memory = private_megabytes() - start - our_memory

    # A training run soon has every page mapped; the rounds then alternate, on the same tasks.
    time_episodes(ours, range(200 if role == "predictor" else 5000))
    seconds_each = time_episodes(theirs, range(20)).wall / 20
    count = max(int(seconds / seconds_each), 20)
    their_rounds = []
    our_rounds = []
    for first in range(0, ROUNDS * count, count):
        their_rounds.append(time_episodes(theirs, range(first, first + count)))
        our_rounds.append(time_episodes(ours, range(first, first + count)))
    their_wall, their_cpu = median(their_rounds)
    our_wall, our_cpu = median(our_rounds)
    print(
        f"{name}\n"
        f"  episodes a second: randperm {count / their_wall:,.0f}, ours {count / our_wall:,.0f}: "
        f"{their_wall / our_wall:.1f}x ({their_cpu / our_cpu:.1f}x by CPU time)\n"
        f"  seconds to open: randperm {their_opening.wall:.2f}, ours {opening.wall:.3f} "
        f"({opening.cpu:.3f} of CPU)"
    )
    if role == "predictor":  # the next workload reuses this one's freed memory
        print(f"  private memory, MB: randperm {their_memory:,.0f}, ours {our_memory:,.0f}")
    met = {
        f"{name}: under {MIN_RATIO}x": their_wall / our_wall >= MIN_RATIO,
        f"{name}: over {MAX_SECONDS_TO_OPEN} s to open": opening.wall < MAX_SECONDS_TO_OPEN,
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
        missed = []
        for role in WORKLOADS:
            missed += compare(Path(name), role, args.seconds)
    if missed:
        raise SystemExit("missed: " + "; ".join(missed))


if __name__ == "__main__":
    main()
