"""`tensormill.open_export`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, islice
from os import PathLike
from pathlib import Path
from typing import overload

import numpy as np
from numpy.typing import NDArray

from tensormill.api.quantising import CalibrationReader, ModelFeed
from tensormill.api.tensors import Arrays, Tensors, one_or_all
from tensormill.core.errors import UserError
from tensormill.core.manifest import MANIFEST
from tensormill.core.phrases import counted
from tensormill.exports.lists import CALIBRATION, CLASSES_TABLE, SAMPLES_TABLE
from tensormill.exports.result import Sample
from tensormill.scoring.export import ScoredExport
from tensormill.scoring.image_export import read_export

_NO_LABEL = -1


def open_export(folder: str | PathLike[str]) -> "Export":
    """Open a result of `prep_bin` or `tensormill bin`, or the `calibration` folder inside one.

    >>> export = tensormill.open_export("results/images/val/tresnet")
    >>> export[0].array.shape, export[0].label, export[0].source
    ((3, 224, 224), 0, 'n01440764/a.JPEG')

    A folder that is no export, or a file that has changed since the export, raises a `UserError`.
    """
    path = Path(folder).expanduser().absolute()
    if path.name != CALIBRATION or (path / MANIFEST).exists():
        return Export(result := read_export(path), result.samples)
    result, table = read_export(path.parent), f"{CALIBRATION}/{SAMPLES_TABLE}"
    if table not in result.manifest.outputs:
        raise UserError(f"{path.parent} has no calibration subset. Export it with `calibration`.")
    by_file = {f"{one.stem}.bin": one for one in result.samples}
    return Export(result, [by_file[row["bin"]] for row in result.rows(table)])


@dataclass(frozen=True, eq=False)
class Item:
    """One sample, or one window of it. Its files are read when an array is first asked for."""

    source: str
    """Its path inside the dataset, or for a text its place in the file, from "000000"."""
    stem: str
    """The name of its .bin file, without the extension."""
    label: int | None
    """Its class, or None. Where several are right, the first."""
    labels: tuple[int, ...]
    """All of its right classes."""
    _result: ScoredExport = field(repr=False)
    _sample: Sample = field(repr=False)

    @cached_property
    def arrays(self) -> Arrays:
        """Its tensors by the names of the inputs, with no batch axis."""
        return {name: one.copy() for name, one in self._result.tensors(self._sample).items()}

    @property
    def array(self) -> Tensors:
        """Its tensor. If it has several inputs, the same dict as `arrays`."""
        return one_or_all(self.arrays)


@dataclass(frozen=True, eq=False)
class Batch:
    """Items of one shape, stacked along a new first axis."""

    arrays: Arrays = field(repr=False)
    """By the names of the inputs."""
    labels: NDArray[np.int64]
    """Each item's `label`, or -1 where it has none."""
    sources: list[str]

    @property
    def array(self) -> Tensors:
        """The one input. If there are several, the same dict as `arrays`."""
        return one_or_all(self.arrays)

    def __len__(self) -> int:
        return len(self.sources)


class Export(CalibrationReader, Sequence[Item]):
    """A sequence of items in the order of samples.tsv. A slice of it is an `Export` too.

    It is also a calibration reader for ONNX Runtime's `quantize_static`.
    """

    def __init__(self, result: ScoredExport, samples: Sequence[Sample]) -> None:
        self._result, self._samples = result, samples

    def __len__(self) -> int:
        return len(self._samples)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> "Export": ...
    def __getitem__(self, index: int | slice) -> "Item | Export":
        if isinstance(index, slice):
            return Export(self._result, self._samples[index])
        one = self._samples[index]
        return Item(one.source, one.stem, one.label, one.labels, self._result, one)

    def __repr__(self) -> str:
        return f"<Export {self.folder}: {counted(len(self), 'item')} of {self._result}>"

    @property
    def folder(self) -> Path:
        return self._result.folder

    @property
    def inputs(self) -> list[str]:
        """The names of an item's tensors. A recipe of steps has one, "input"."""
        return list(self._result.dtypes)

    @cached_property
    def classes(self) -> dict[int, str]:
        """The name of each label, where the dataset gave one."""
        has_table = CLASSES_TABLE in self._result.manifest.outputs
        rows = self._result.rows(CLASSES_TABLE) if has_table else ()
        return {int(row["label"]): row["name"] for row in rows if row["name"]}

    def batches(self, size: int) -> Iterator[Batch]:
        """All items in order, `size` at a time. A batch ends early where the shape changes."""
        if size < 1:
            raise ValueError(f"a batch holds at least one item, not {size}")
        for _, alike in groupby(self._samples, lambda one: one.shapes):
            while samples := list(islice(alike, size)):
                yield self._batch(samples)

    def for_model(self, model: str | PathLike[str]) -> ModelFeed:
        """A calibration reader with the input names and the batch size of this ONNX file.

        Iterating over it gives the dicts that `InferenceSession.run` takes. It needs `onnx`.
        """
        return ModelFeed(self._result, self._samples, model)

    def _feed(self, index: int) -> Arrays:
        return self._batch([self._samples[index]]).arrays

    def _batch(self, samples: Sequence[Sample]) -> Batch:
        rows = list(map(self._result.tensors, samples))
        labels = [_NO_LABEL if one.label is None else one.label for one in samples]
        return Batch(
            {name: np.stack([row[name] for row in rows]) for name in self.inputs},
            np.array(labels, np.int64),
            [one.source for one in samples],
        )
