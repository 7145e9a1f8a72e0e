"""An ONNX model with the export that feeds it, and the choice of samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np

from tensormill.explain.errors import Padding
from tensormill.exports.result import Export
from tensormill.scoring.lazy import Array
from tensormill.scoring.model_files import read_model_file
from tensormill.scoring.real_positions import RealPositions
from tensormill.scoring.runners.feed import Feed

T = TypeVar("T")


class Model:
    def __init__(self, path: Path, origin: str, export: Export, threads: int = 1) -> None:
        """`origin` is the user's name for the file."""
        self.path = path
        self.origin = origin
        self.export = export
        self.threads = threads
        self.file = read_model_file(path, origin)
        self.copies = self.file.fixed_batch or 1  # of a sample, in a batch
        self._feed = Feed(origin, self.file.inputs, export)
        self._positions = RealPositions(export)

    def inputs(self, row: int) -> dict[str, Array]:
        """One sample, as the model takes it. It is repeated to fill a batch of a fixed size."""
        tensors = self.export.tensors(self.export.samples[row])
        batch = {name: np.stack([tensor] * self.copies) for name, tensor in tensors.items()}
        names = [tensor.name for tensor in self.file.inputs]
        return dict(zip(names, self._feed(batch), strict=True))

    def padding(self, row: int) -> Padding:
        return Padding(self.inputs(row), self._positions.extent(row))


def spread(items: Sequence[T], count: int) -> list[T]:
    """From all through them, since neighbouring samples are often of one class."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def spread_rows(export: Export, count: int) -> list[int]:
    return spread(range(len(export.samples)), count)
