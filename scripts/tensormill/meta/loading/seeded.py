"""Where an episode's randomness comes from."""

from collections import Counter
from collections.abc import Iterator
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import torch

from tensormill.core.errors import UserError
from tensormill.meta.loading.sampling import reseeded
from tensormill.meta.names import PARTS


class Draw(NamedTuple):
    """An index that carries its epoch to whichever worker gets it."""

    place: int
    epoch: int


class SeededDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """With a seed, an item depends only on the seed, the mode, the epoch and its index.

    With none it follows torch's global generator, as in MetaD2A.
    """

    mode = "train"

    def __init__(self, seed: int | None) -> None:
        self.seed = None if seed is None else whole_number("seed", seed, least=0)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = whole_number("epoch", epoch, least=0)
        self._passes: Counter[str] = Counter()

    def next_pass(self) -> int:
        """Each mode counts its own passes, so validating leaves the training episodes alone."""
        self._passes[self.mode] += 1
        return self.epoch + self._passes[self.mode] - 1

    def chance(self, epoch: int, stream: int) -> np.random.Generator:
        if self.seed is None:
            return reseeded(torch.randint(2**62, ()).item())
        return reseeded(self.seed, PARTS.index(self.mode), epoch, stream)

    def _resolve(self, key: Any) -> tuple[int, np.random.Generator]:
        index, epoch = key if isinstance(key, Draw) else (key, self.epoch)
        place = range(len(self))[index]
        return place, self.chance(epoch, place + 1)


class EpochSampler(torch.utils.data.Sampler):  # type: ignore[misc]
    """Makes each pass a new epoch, for training loops that never call set_epoch."""

    def __init__(self, dataset: SeededDataset, shuffle: bool) -> None:
        self._dataset = dataset
        self._shuffle = shuffle

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[Draw]:
        epoch, count = self._dataset.next_pass(), len(self)
        order = self._dataset.chance(epoch, 0).permutation(count) if self._shuffle else range(count)
        for place in order:
            yield Draw(int(place), epoch)


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
