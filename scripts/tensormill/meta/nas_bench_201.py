"""What replaces `loader` in MetaD2A's NAS-Bench-201 code, whose batches are stacked."""

import os
from functools import partial
from typing import Any

import torch

from tensormill.meta.loading import datasets
from tensormill.meta.loading.datasets import MetaTrainDatabase

__all__ = [
    "MetaTestDataset",
    "MetaTrainDatabase",
    "collate_fn",
    "get_meta_test_loader",
    "get_meta_train_loader",
]

collate_fn = datasets.stack
get_meta_train_loader = partial(datasets.get_meta_train_loader, stacked=True)


class MetaTestDataset(datasets.MetaTestDataset):
    aircraft_sets = ("aircraft", "aircraft30")  # the manufacturers, never the 100 variants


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
    dataset = MetaTestDataset(data_path, data_name, num_sample, num_class, seed=seed)
    return datasets.get_episode_loader(dataset, 100, num_workers=num_workers)
