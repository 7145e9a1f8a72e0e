"""An export's result folder, read through its documented files alone."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.core.digests import value_digest
from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.core.tables import path_of_cell, read_table
from tensormill.recipes.check import check
from tensormill.recipes.steps import Size, from_json


class Sample(NamedTuple):
    stem: str
    source: str
    label: int | None
    size: Size  # of the tensor
    source_size: Size
    source_sha256: str
    notes: str


class TensorFolder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        if self.manifest.stage != "images":
            raise UserError(f"{folder} is a result of `{self.manifest.stage}`. Name an export.")
        self.recipe = from_json(self.manifest.settings["steps"])
        self.kind = check(self.recipe)

    @cached_property
    def samples(self) -> list[Sample]:
        self._checked("samples.tsv")
        return [
            Sample(
                stem=row["bin"].removesuffix(".bin"),
                source=path_of_cell(row["source"]),
                label=int(row["label"]) if row["label"] else None,
                size=(int(row["tensor_height"]), int(row["tensor_width"])),
                source_size=(int(row["height"]), int(row["width"])),
                source_sha256=row["source_sha256"],
                notes=row["notes"],
            )
            for row in read_table(self.folder / "samples.tsv")
        ]

    @cached_property
    def identity(self) -> str:
        """Of the tensors and their labels, so that a proof can say which it is about."""
        outputs = self.manifest.outputs
        return value_digest([outputs["samples.tsv"], *(self.digest(one) for one in self.samples)])

    def digest(self, sample: Sample) -> str:
        return self.manifest.outputs[f"bin/{sample.stem}.bin"]

    def path(self, sample: Sample) -> Path:
        return self.folder / "bin" / f"{sample.stem}.bin"

    def tensor(self, sample: Sample) -> NDArray[Any]:
        values = np.frombuffer(self._checked(f"bin/{sample.stem}.bin"), self.kind.dtype)
        return values.reshape(self.kind.shape(sample.size))

    def channels_last(self, sample: Sample) -> NDArray[Any]:
        tensor = self.tensor(sample)
        return tensor.transpose(1, 2, 0) if self.kind.order == "chw" else tensor

    def _checked(self, name: str) -> bytes:
        data = (self.folder / name).read_bytes()
        if hashlib.sha256(data).hexdigest() != self.manifest.outputs[name]:
            raise UserError(
                f"{self.folder / name} has changed since the export. Delete it and export again."
            )
        return data


def seeded(samples: Sequence[Sample], count: int | None, seed: int = 0) -> list[Sample]:
    """The same choice on every machine, in the samples' own order. None takes them all."""
    ranks = sorted(range(len(samples)), key=lambda i: value_digest([seed, samples[i].source]))
    return [samples[place] for place in sorted(ranks[:count])]
