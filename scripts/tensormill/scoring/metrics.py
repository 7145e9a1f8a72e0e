"""Accuracy, and agreement between two sets of outputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOP = 5
_SCORES_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Outputs:
    scores: NDArray[Any]  # samples x columns, usually a memory map
    offset: int  # the column of class 0: 1 where a background class comes first

    def chunks(self) -> Iterator[slice]:
        rows = _SCORES_AT_ONCE // self.scores.shape[1] + 1
        return (slice(start, start + rows) for start in range(0, len(self.scores), rows))

    @cached_property
    def ranking(self) -> NDArray[Any]:
        """The best classes of each sample; -1 is the background. A tie goes to the lower class."""
        best = (np.argsort(-self.scores[rows], kind="stable")[:, :TOP] for rows in self.chunks())
        return np.concatenate([part - self.offset for part in best])

    @cached_property
    def ties(self) -> int:
        """Samples whose best two scores are equal."""
        columns = self.ranking[:, :2] + self.offset
        best = self.scores[np.arange(len(columns))[:, None], columns]
        return int(np.count_nonzero(best[:, 0] == best[:, 1]))

    @cached_property
    def are_probabilities(self) -> bool:
        first = self.scores[next(self.chunks())]
        return bool(first.min() >= 0 and np.allclose(first.sum(axis=1), 1, atol=0.02))


def hits(outputs: Outputs, labels: NDArray[Any]) -> list[int]:
    """How many labels are among the best 1 to 5 classes. A negative label is none."""
    found = (outputs.ranking == labels[:, None]) & (labels[:, None] >= 0)
    return [int(found[:, :top].sum()) for top in range(1, TOP + 1)]


def cosines(ours: Outputs, theirs: Outputs) -> NDArray[Any]:
    """For each sample. If only one side went through softmax, the other is put through it too."""
    parts = []
    for rows in ours.chunks():
        a, b = (
            _comparable(one, rows, other.are_probabilities)
            for one, other in ((ours, theirs), (theirs, ours))
        )
        norms = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
        parts.append(np.clip((a * b).sum(axis=1) / np.where(norms > 0, norms, 1), -1, 1))
    return np.concatenate(parts)


def _comparable(outputs: Outputs, rows: slice, as_probabilities: bool) -> NDArray[Any]:
    scores = outputs.scores[rows].astype(np.float64)
    if as_probabilities and not outputs.are_probabilities:
        scores = np.exp(scores - scores.max(axis=1, keepdims=True))  # a cosine needs no dividing
    return scores[:, outputs.offset :]
