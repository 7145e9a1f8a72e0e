"""Replacements for MetaD2A's loader functions. Workers are off by default: see docs/meta.md."""

import os
from typing import Any

import torch

from tensormill.meta.loading.datasets import MetaTestDataset, MetaTrainDatabase
from tensormill.meta.loading.seeded import EpochSampler, SeededDataset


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
