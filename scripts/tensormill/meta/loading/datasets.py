"""Replacements for MetaD2A's datasets and loader functions, with repeatable episodes."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tensormill.core.errors import UserError
from tensormill.meta.loading.bank import FeatureBank, reseeded
from tensormill.meta.loading.task_folder import TaskFolder
from tensormill.meta.names import PARTS, TASK_SETS
from tensormill.meta.tasks.table import class_ids, number
from tensormill.torchfile.values import Graph, Tensor


class EpochIndex(NamedTuple):
    """An index that carries its epoch to whichever worker gets it."""

    item: int
    epoch: int


class SeededDataset(torch.utils.data.Dataset):  # type: ignore[misc]
    """With a seed, an item depends only on the seed, the mode, the epoch and its index.

    With none it follows torch's global generator, as in MetaD2A.
    """

    mode = "train"

    def __init__(self, seed: int | None) -> None:
        self.seed = None if seed is None else whole_number("seed", seed, minimum=0)
        self.set_epoch(0)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = whole_number("epoch", epoch, minimum=0)
        self._passes: Counter[str] = Counter()

    def next_pass(self) -> int:
        """Each mode counts its own passes, so validating leaves the training episodes alone."""
        self._passes[self.mode] += 1
        return self.epoch + self._passes[self.mode] - 1

    def rng(self, epoch: int, stream: int) -> np.random.Generator:
        if self.seed is None:
            return reseeded(torch.randint(2**62, ()).item())
        return reseeded(self.seed, PARTS.index(self.mode), epoch, stream)

    def _resolve(self, key: Any) -> tuple[int, np.random.Generator]:
        index, epoch = key if isinstance(key, EpochIndex) else (key, self.epoch)
        index = range(len(self))[index]
        return index, self.rng(epoch, stream=index + 1)  # stream 0 shuffles the epoch


class EpochSampler(torch.utils.data.Sampler):  # type: ignore[misc]
    """Makes each pass a new epoch, for training loops that never call set_epoch."""

    def __init__(self, dataset: SeededDataset, shuffle: bool) -> None:
        self._dataset = dataset
        self._shuffle = shuffle

    def __len__(self) -> int:
        return len(self._dataset)

    def __iter__(self) -> Iterator[EpochIndex]:
        epoch = self._dataset.next_pass()
        order: Iterable[int] = range(len(self))
        if self._shuffle:
            order = self._dataset.rng(epoch, stream=0).permutation(len(self))
        for index in order:
            yield EpochIndex(int(index), epoch)


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise UserError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


_CLASS_COUNTS = {
    "cifar10": 10,
    "cifar100": 100,
    "mnist": 10,
    "svhn": 10,
    "pets": 37,
    "aircraft": 30,
    "aircraft30": 30,
    "aircraft100": 100,
}


class MetaTrainDatabase(SeededDataset):
    """An item is ([classes * num_sample, features] grouped by class, network, target [1, 1])."""

    def __init__(
        self,
        data_path: str | os.PathLike[str],
        num_sample: int,
        is_pred: bool = False,
        *,
        seed: int | None = None,
        database: str | None = None,
    ) -> None:
        super().__init__(seed)
        self.acc_norm = True
        self.num_sample = whole_number("num_sample", num_sample)
        self._bank = FeatureBank.find(data_path, *TASK_SETS)
        role = "predictor" if is_pred else "generator"
        self._folder = TaskFolder(Path(data_path).absolute(), role, database)
        self.set_mode("train")

    def set_mode(self, mode: str) -> None:
        self._part = self._folder.part(mode)
        self.mode = mode
        self.mean = self._part.mean
        self.std = self._part.std
        self.acc = self._part.tasks.acc
        self.flops = self._part.tasks.flops

    def __len__(self) -> int:
        return len(self.acc)

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, Any, torch.Tensor]:
        row, rng = self._resolve(index)
        try:
            acc = number(self.acc[row])
            classes = class_ids(self._part.tasks.classes[row])
        except ValueError as error:
            raise UserError(
                f"{self._part.origin}: a field of row {row} {error}. Split the database again."
            ) from None
        x = torch.from_numpy(self._bank.sample(classes, self.num_sample, rng))
        if self.acc_norm:
            acc = (acc - self.mean) / self.std
        net = _revived(self._part.tasks.net[row])
        return x, net, torch.from_numpy(np.array([[acc / 100]], np.float32))


class MetaTestDataset(SeededDataset):
    """An item is [num_class * num_sample, features], from the set's first `num_class` classes."""

    aircraft_sets = ("aircraft100", "aircraft")  # the NAS-Bench-201 data folder has only the second

    def __init__(
        self,
        data_path: str | os.PathLike[str],
        data_name: str,
        num_sample: int,
        num_class: int | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.data_name = data_name
        self.num_sample = whole_number("num_sample", num_sample)
        names = self.aircraft_sets if data_name == "aircraft" else (data_name,)
        self._bank = FeatureBank.find(data_path, *names)
        default = _CLASS_COUNTS.get(data_name, len(self._bank.sizes))
        self.num_class = default if num_class is None else whole_number("num_class", num_class)
        self._bank.require(np.array([self.num_class - 1]), 0)  # before a huge count fills memory
        self._classes = np.arange(self.num_class)
        self._bank.require(self._classes, self.num_sample)

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: Any) -> torch.Tensor:
        _, rng = self._resolve(index)
        return torch.from_numpy(self._bank.sample(self._classes, self.num_sample, rng))


def _revived(net: Any) -> Any:
    """A network as the database held it: stand-ins become tensors and graphs again."""
    if isinstance(net, dict):
        return {key: _real(value) for key, value in net.items()}
    return [_real(value) for value in net] if isinstance(net, list) else _real(net)


def _real(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.from_numpy(value.array().copy())
    if not isinstance(value, Graph):
        return value
    try:
        import igraph
    except ModuleNotFoundError:
        raise UserError("these tasks' networks are igraph graphs. Install igraph.") from None
    return igraph.Graph(*value.arguments)


def collate_fn(batch: list[Any]) -> list[Any]:
    """Tasks have different numbers of classes, so a batch stays a list of items."""
    return batch


def stack(batch: list[Any]) -> list[Any]:
    xs, nets, targets = zip(*batch, strict=True)
    return [torch.stack(xs), list(nets), torch.cat(targets).flatten()]


def get_meta_train_loader(
    batch_size: int,
    data_path: str | os.PathLike[str],
    num_sample: int,
    is_pred: bool = False,
    *,
    seed: int | None = None,
    num_workers: int = 0,
    database: str | None = None,
    stacked: bool = False,
) -> torch.utils.data.DataLoader:
    """`stacked` gives the batches of MetaD2A's NAS-Bench-201 code: [x, graphs, targets]."""
    dataset = MetaTrainDatabase(data_path, num_sample, is_pred, seed=seed, database=database)
    return torch.utils.data.DataLoader(
        dataset,
        batch_size,
        sampler=EpochSampler(dataset, shuffle=True),
        num_workers=num_workers,
        collate_fn=stack if stacked else collate_fn,
    )


def get_meta_test_loader(
    data_path: str | os.PathLike[str],
    data_name: str,
    num_sample: int = 20,
    is_pred: Any = False,
    *,
    num_class: int | None = None,
    seed: int | None = None,
    num_workers: int = 0,
) -> torch.utils.data.DataLoader:
    """MetaD2A calls its third argument num_class, but samples that many; it ignores the fourth."""
    dataset = MetaTestDataset(data_path, data_name, num_sample, num_class, seed=seed)
    return get_episode_loader(dataset, 100, num_workers=num_workers)


def get_episode_loader(
    dataset: SeededDataset, batch_size: int, *, num_workers: int = 0
) -> torch.utils.data.DataLoader:
    """Stacked batches, in order, with new episodes on each pass."""
    sampler = EpochSampler(dataset, shuffle=False)
    return torch.utils.data.DataLoader(
        dataset, batch_size, sampler=sampler, num_workers=num_workers
    )
