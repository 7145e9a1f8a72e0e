"""N-way K-shot episodes."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from tensormill.core.errors import UserError
from tensormill.core.records import read_json
from tensormill.meta.loading.bank import FeatureBank
from tensormill.meta.loading.datasets import SeededDataset, whole_number
from tensormill.meta.names import PARTS, class_split_file


class Episode(NamedTuple):
    support: torch.Tensor  # [ways * shots, features], grouped by label
    support_labels: torch.Tensor  # 0 to ways - 1
    query: torch.Tensor  # [ways * queries, features]; none of them is in the support
    query_labels: torch.Tensor
    classes: torch.Tensor  # the set's class id for each label


class FewShotEpisodes(SeededDataset):
    """`part` keeps to one part of the set's class split. Without it, any class may be drawn."""

    def __init__(
        self,
        data_path: str | os.PathLike[str],
        data_name: str,
        ways: int,
        shots: int,
        queries: int,
        *,
        part: str | None = None,
        episodes: int = 1000,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self.ways = whole_number("ways", ways)
        self.shots = whole_number("shots", shots)
        self.queries = whole_number("queries", queries)
        self._episodes = whole_number("episodes", episodes)
        self._bank = FeatureBank.find(data_path, data_name)
        self.classes = np.flatnonzero(self._bank.sizes)
        if part is not None:
            self.classes = _class_part(Path(data_path, class_split_file(data_name)), part)
            self.mode = part
        if len(self.classes) < ways:
            where = f" in {part}" if part else ""
            raise UserError(
                f"{self._bank.path} has {len(self.classes)} classes{where}, "
                f"too few for {ways} ways. Ask for fewer."
            )
        self._bank.require(self.classes, shots + queries)

    def __len__(self) -> int:
        return self._episodes

    def __getitem__(self, index: Any) -> Episode:
        _, rng = self._resolve(index)
        classes = rng.choice(self.classes, self.ways, replace=False)
        rows = torch.from_numpy(self._bank.sample(classes, self.shots + self.queries, rng))
        support, query = rows.unflatten(0, (self.ways, -1)).split([self.shots, self.queries], 1)
        labels = torch.arange(self.ways)
        return Episode(
            support=support.flatten(0, 1).contiguous(),
            support_labels=labels.repeat_interleave(self.shots),
            query=query.flatten(0, 1).contiguous(),
            query_labels=labels.repeat_interleave(self.queries),
            classes=torch.from_numpy(classes),
        )


def _class_part(path: Path, part: str) -> Any:
    if part not in PARTS:
        raise UserError(f"there is no part '{part}'. Use train, valid or test.")
    try:
        ids = read_json(path)[part]
        if all(type(label) is int and label >= 0 for label in ids):
            return np.unique(np.array(ids, np.int64))
    except (FileNotFoundError, ValueError, LookupError, TypeError, OverflowError):
        pass
    raise UserError(
        f"{path} is missing, or lists no {part} classes. "
        "Give the set a `class_split` in config.yaml and run the meta target."
    )
