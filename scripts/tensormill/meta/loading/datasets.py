"""Replacements for MetaD2A's two datasets."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tensormill.core.errors import UserError
from tensormill.meta.loading.bank import FeatureBank
from tensormill.meta.loading.seeded import SeededDataset, whole_number
from tensormill.meta.loading.task_folder import TaskFolder
from tensormill.meta.names import TASK_SETS
from tensormill.meta.tasks.fields import class_ids, number
from tensormill.torchfile.values import Graph, Tensor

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
        self.mode, self.mean, self.std = mode, self._part.mean, self._part.std
        self.acc, self.flops = self._part.tasks.acc, self._part.tasks.flops

    def __len__(self) -> int:
        return len(self.acc)

    def __getitem__(self, index: Any) -> tuple[torch.Tensor, Any, torch.Tensor]:
        place, chance = self._resolve(index)
        try:
            acc, classes = number(self.acc[place]), class_ids(self._part.tasks.classes[place])
        except ValueError as error:
            raise UserError(
                f"{self._part.origin}: a field of row {place} {error}. Split the database again."
            ) from None
        x = torch.from_numpy(self._bank.sample(classes, self.num_sample, chance))
        target = ((acc - self.mean) / self.std if self.acc_norm else acc) / 100
        net = _revived(self._part.tasks.net[place])
        return x, net, torch.from_numpy(np.array([[target]], np.float32))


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
        self._bank.require(np.array([self.num_class - 1]), 0)
        self._classes = np.arange(self.num_class)
        self._bank.require(self._classes, self.num_sample)

    def __len__(self) -> int:
        return 1_000_000

    def __getitem__(self, index: Any) -> torch.Tensor:
        _, chance = self._resolve(index)
        return torch.from_numpy(self._bank.sample(self._classes, self.num_sample, chance))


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
