"""What every runner gives: each sample's named outputs, read one sample at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensormill.core.disk import require_room
from tensormill.core.records import write_json
from tensormill.exports.geometry import Array
from tensormill.scoring.proofs import OUTPUTS_RECORD

Named = dict[str, Array]
_STORED = "outputs.bin"


class BadResultError(Exception):
    """What is wrong with one sample's outputs. All such are listed before the run fails."""


class Spec(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        sides = f"{self.shape[0]:,}" if len(self.shape) == 1 else "x".join(map(str, self.shape))
        return f"{sides or 1} {self.dtype}"


Layout = tuple[Spec, ...]  # of one sample's outputs


def layout_of(arrays: Iterable[Array]) -> Layout:
    return tuple(Spec(one.dtype.name, one.shape) for one in arrays)


def in_words(layout: Layout) -> str:
    return " + ".join(map(str, layout))


class Outputs(ABC):
    """A row is a place in the export's samples."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.record = record
        self.origin: str = record["from"]
        self.names: list[str] = record["names"]

    def has(self, row: int) -> bool:
        return True

    def where(self, row: int) -> str | None:
        """The file to blame, if there is one."""
        return None

    @abstractmethod
    def layout(self, row: int) -> Layout: ...

    @abstractmethod
    def read(self, row: int) -> Named:
        """Raises a BadResultError. The values are finite."""


class StoredOutputs(Outputs):
    """A model's, as `store_outputs` left them. Each keeps a batch axis of 1 if it has one."""

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        super().__init__(record)
        self._path = folder / _STORED
        layouts = [
            tuple(Spec(dtype, tuple(shape)) for dtype, shape in one) for one in record["layouts"]
        ]
        sizes = [sum(spec.nbytes for spec in layout) for layout in layouts]
        self._layouts: list[Layout] = [layouts[place] for place in record["layout_of"]]
        self._starts = [0, *accumulate(sizes[place] for place in record["layout_of"])]

    def layout(self, row: int) -> Layout:
        return self._layouts[row]

    def read(self, row: int) -> Named:
        with self._path.open("rb") as file:
            file.seek(self._starts[row])
            return {
                name: np.fromfile(file, spec.dtype, math.prod(spec.shape)).reshape(spec.shape)
                for name, spec in zip(self.names, self.layout(row), strict=True)
            }


def store_outputs(
    out: Path, count: int, samples: Iterable[Sequence[Array]], record: Mapping[str, Any]
) -> None:
    out.mkdir(parents=True, exist_ok=True)
    layouts: dict[Layout, int] = {}
    places = []
    with (out / _STORED).open("wb") as file:
        for arrays in samples:
            if not layouts:
                require_room(out, count * sum(one.nbytes for one in arrays), "Keeping the outputs")
            places.append(layouts.setdefault(layout_of(arrays), len(layouts)))
            file.writelines(one.tobytes() for one in arrays)
    write_json(out / OUTPUTS_RECORD, {**record, "layouts": list(layouts), "layout_of": places})
