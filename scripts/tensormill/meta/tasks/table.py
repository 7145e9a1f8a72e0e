"""Tasks as parallel lists, which is what a split file holds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.torchfile.values import Tensor


@dataclass(frozen=True)
class Tasks:
    acc: list[float]  # in percent
    classes: Sequence[NDArray[np.int64]]  # ids from 0
    net: list[Any]
    flops: list[Any]

    def __len__(self) -> int:
        return len(self.acc)

    def rows(self, places: Sequence[int]) -> "Tasks":
        columns: tuple[Sequence[Any], ...] = (self.acc, self.classes, self.net, self.flops)
        return Tasks(*([column[place] for place in places] for column in columns))

    def spread(self, origin: str) -> tuple[float, float]:
        """The accuracies' mean, and their standard deviation with the n-1 divisor."""
        if len(set(self.acc)) < 2:
            raise UserError(
                f"{origin}: every training record has the same accuracy, so targets cannot be "
                "standardised. Check how the accuracies were recorded, or add records."
            )
        return statistics.mean(self.acc), statistics.stdev(self.acc)

    def as_split_file(self, mean: float, std: float) -> dict[str, Any]:
        # One storage for all: an entry a task would make the file many times slower to open.
        ids = Tensor.of(np.concatenate([np.empty(0, np.int64), *self.classes])).storage
        sizes = [len(one) for one in self.classes]
        starts = np.cumsum([0, *sizes]).tolist()
        return {
            "acc": self.acc,
            "class": [Tensor(ids, starts[i], (size,), (1,)) for i, size in enumerate(sizes)],
            "net": self.net,
            "flops": self.flops,
            "mean": mean,
            "std": std,
        }
