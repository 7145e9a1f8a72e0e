"""An export whose tensors are pictures, with a known size, scale of values and geometry."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.manifest import Manifest
from tensormill.exports.result import Sample
from tensormill.recipes import nv12
from tensormill.recipes.check import PIXEL_VALUES, TensorKind, recipe_and_kind
from tensormill.recipes.steps import Size
from tensormill.recipes.values import ValueMap
from tensormill.scoring.export import ScoredExport


def read_export(folder: Path) -> ScoredExport:
    manifest = Manifest.read(folder)
    return (ImageExport if "tensor" in manifest.summary else ScoredExport)(folder, manifest)


class ImageExport(ScoredExport):
    kind: TensorKind

    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        super().__init__(folder, manifest)
        if "tensor" not in self.manifest.summary:
            raise UserError(f"{folder} holds no pictures. Name an export of images.")
        self.recipe, self.kind = recipe_and_kind(self.manifest.settings["steps"])
        self._input = "input" if self.recipe else PIXEL_VALUES

    @cached_property
    def values(self) -> ValueMap:
        if self.recipe:
            return ValueMap.of(self.recipe)
        measured = self.provided["huggingface"]["picture"]
        return ValueMap(np.array(measured["gain"]), np.array(measured["bias"]))

    def size(self, sample: Sample) -> Size:
        """Of its picture."""
        shape = sample.shapes[list(self.dtypes).index(self._input)]
        if self.kind.order == "nv12":
            return shape[0] * 2 // 3, shape[1]
        return (shape[1], shape[2]) if self.kind.order == "chw" else (shape[0], shape[1])

    @cached_property
    def source_sizes(self) -> dict[str, Size]:
        """Of the images as decoded, by stem."""
        rows = zip(self.samples, self.rows(), strict=True)
        return {one.stem: (int(row["height"]), int(row["width"])) for one, row in rows}

    def tensor(self, sample: Sample) -> NDArray[Any]:
        return self.tensors(sample)[self._input]

    def channels_last(self, sample: Sample) -> NDArray[Any]:
        tensor = self.tensor(sample)
        if self.kind.order == "nv12":
            return nv12.to_rgb(tensor)[..., :: -1 if self.kind.color == "bgr" else 1]
        return tensor.transpose(1, 2, 0) if self.kind.order == "chw" else tensor
