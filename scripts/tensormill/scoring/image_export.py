"""An export of images, with what only they have: a recipe, one tensor a sample, and its size."""

from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.exports.result import Export, Sample
from tensormill.recipes.check import check
from tensormill.recipes.steps import Size, from_json
from tensormill.scoring.geometry import Frame


class ExportedImage(NamedTuple):
    source: str
    label: int | None
    rows: range  # its places in `samples`: one, or one for each window


class ImageExport(Export):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if self.manifest.stage != "images":
            raise UserError(f"{folder} holds {self.manifest.stage}. Name an export of images.")
        self.recipe = from_json(self.manifest.settings["steps"])
        self.kind = check(self.recipe)

    def size(self, sample: Sample) -> Size:
        """Of its tensor."""
        [shape] = sample.shapes
        return (shape[1], shape[2]) if self.kind.order == "chw" else (shape[0], shape[1])

    @cached_property
    def source_sizes(self) -> dict[str, Size]:
        """Of the images as decoded, by stem."""
        rows = zip(self.samples, self.rows(), strict=True)
        return {one.stem: (int(row["height"]), int(row["width"])) for one, row in rows}

    @cached_property
    def images(self) -> list[ExportedImage]:
        images, start = [], 0
        for (source, label), rows in groupby(self.samples, lambda one: (one.source, one.label)):
            images.append(ExportedImage(source, label, range(start, start := start + len([*rows]))))
        return images

    @cached_property
    def frames(self) -> list[Frame]:
        """For each of `samples`."""
        known: dict[Frame, Frame] = {}  # most are alike, and a million would fill the memory
        return [known.setdefault(frame, frame) for frame in map(_frame, self.rows())]

    def digest(self, sample: Sample) -> str:
        return self.manifest.outputs[self.file(sample)]

    def path(self, sample: Sample) -> Path:
        return self.folder / self.file(sample)

    def tensor(self, sample: Sample) -> NDArray[Any]:
        [tensor] = self.tensors(sample).values()
        return tensor

    def channels_last(self, sample: Sample) -> NDArray[Any]:
        tensor = self.tensor(sample)
        return tensor.transpose(1, 2, 0) if self.kind.order == "chw" else tensor

    def _shapes(self, row: dict[str, str]) -> tuple[tuple[int, ...], ...]:
        return (self.kind.shape((int(row["tensor_height"]), int(row["tensor_width"]))),)


def _frame(row: dict[str, str]) -> Frame:
    return Frame(
        (int(row["tensor_height"]), int(row["tensor_width"])),
        (int(row["height"]), int(row["width"])),
        float(row["scale_y"]),
        float(row["scale_x"]),
        float(row["pad_top"]) - float(row["crop_top"]),
        float(row["pad_left"]) - float(row["crop_left"]),
    )
