"""Mean intersection over union, with each class's pixels summed over the whole set."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.errors import UserError
from tensormill.core.tables import write_table
from tensormill.exports.geometry import Array, Resampler, join_windows
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.reports.drawing import with_classes
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.runners.outputs import BadResultError
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task

_CITYSCAPES = {
    7: "road",
    8: "sidewalk",
    11: "building",
    12: "wall",
    13: "fence",
    17: "pole",
    19: "traffic light",
    20: "traffic sign",
    21: "vegetation",
    22: "terrain",
    23: "sky",
    24: "person",
    25: "rider",
    26: "car",
    27: "truck",
    28: "bus",
    31: "train",
    32: "motorcycle",
    33: "bicycle",
}
_IGNORED, _UNKNOWN = -1, -2
_MASK_VALUES = 2**16


class Segmentation(Task):
    def load_truth(self) -> Expected:
        kind = self.pictures().kind
        self._truth, settings = self.given["truth"], self.settings
        names = self._truth.images()
        with_ids = [name for name in names if name.endswith("_labelIds.png")]
        names = with_ids or [name for name in names if "_labelTrainIds." in name] or names
        self._files = {place: names[at] for place, at in self.paired_truth(names).items()}
        is_city = settings.use("mask_ids", "cityscapes" if with_ids else "classes") == "cityscapes"
        classes = list(_CITYSCAPES.values()) if is_city else settings["classes"]
        if not classes:
            raise UserError("segmentation needs `classes`: their number, or a list of names.")
        self._names = [""] * classes if isinstance(classes, int) else classes
        count = settings.used["classes"] = len(self._names)

        # From a mask's value to its class.
        self._class_of = np.full(_MASK_VALUES, _IGNORED if is_city else _UNKNOWN, np.int32)
        first = int(settings.use("reduce_zero_label", False))
        self._class_of[:first] = _IGNORED
        self._class_of[list(_CITYSCAPES) if is_city else range(first, first + count)] = range(count)
        self._class_of[settings.use("ignore", [255] if first + count <= 255 else [])] = _IGNORED
        self._counts: dict[int, Array] = {}  # each class's pixels: in both, in truth, in answer
        self._unseen = 0
        return Expected(kind, count)

    def _mask(self, place: int) -> Array:
        """A palette's indexes are the classes, and its colours mean nothing."""
        name = self._files[place]
        values, shown = np.asarray(self._truth.image(name)), self._truth.shown(name)
        if values.ndim == 3:
            if (values[..., :3] != values[..., :1]).any() and values.shape[2] > 2:
                raise UserError(f"{shown} holds colours. Give masks whose values are the classes.")
            values = values[..., 0]
        values = values.astype(np.int32)
        mask: Array = self._class_of.take(values, mode="clip")
        if (unknown := np.unique(values[mask == _UNKNOWN])).size:
            raise UserError(
                f"{shown} has the value {unknown[0]}, which is none of the {len(self._names):,} "
                "classes. Check `classes`, or set `ignore`, `reduce_zero_label` or `mask_ids`."
            )
        return mask

    def _answer(self, parts: Parts, mask: Array) -> Array:
        """The class of each of the mask's pixels, or _IGNORED where the recipe cropped it off."""
        align, count = self.settings.use("align_corners", False), len(self._names)
        values, frame = parts[0]
        if len(parts) > 1:  # class maps vote
            votes = np.arange(count)[:, None, None]
            planes = [(one if one.ndim == 3 else one == votes, at) for one, at in parts]
            values, frame = join_windows(planes, align)
        (height, width), (own_height, own_width) = mask.shape, frame.source_size
        if abs(height * own_width / (width * own_height) - 1) > 0.05:
            raise BadResultError(
                f"its mask is {width}x{height}, the image {own_width}x{own_height}"
            )
        resampler = Resampler(values.shape[-2:], frame, mask.shape, align and values.ndim == 3)
        answer = np.full(mask.shape, _IGNORED, np.int32)
        if values.ndim == 2:
            answer[resampler.covered] = resampler.nearest(values)
            return answer
        covered = answer[resampler.covered]
        best = np.full(covered.shape, -np.inf, np.float32)
        for label, plane in enumerate(values):  # one at a time, as all may take gigabytes
            resized = resampler.bilinear(plane)
            covered[resized > best] = label
            np.maximum(best, resized, out=best)
        return answer

    def add(self, place: int, parts: Parts) -> None:
        mask, count = self._mask(place), len(self._names)
        answer = self._answer(parts, mask)
        self._unseen += int(np.count_nonzero((answer < 0) & (mask >= 0)))
        scored = (answer >= 0) & (mask >= 0)
        mask, answer = mask[scored], answer[scored]
        pixels = (mask[mask == answer], mask, answer)
        counts = self._counts[place] = np.array([np.bincount(one, None, count) for one in pixels])
        miou = self.measures([place])["miou"]
        said = "no scored pixel" if miou is None else f"mIoU {miou:.4f}"
        truth = f"{np.count_nonzero(counts[1])} classes"
        self.results[place] = Result(
            place, self.sources[place], truth, said, 1 if miou is None else miou
        )

    def finish(self) -> None:
        self._total = sum(self._counts.values(), np.zeros((3, len(self._names)), int))
        if self._unseen:
            share = self._unseen / (self._unseen + self._total[1].sum())
            self.facts["cropped_pixels"] = self._unseen
            self.notes.append(
                f"the recipe crops off {share:.1%} of the pixels, which are not scored"
            )
        if absent := int(np.count_nonzero(self._total[1] + self._total[2] == 0)):
            self.notes.append(
                f"{absent:,} of the classes occur nowhere, and are left out of the mean"
            )

    def measures(self, units: Sequence[int]) -> Measures:
        both, truth, said = np.sum([self._counts[one] for one in units], axis=0)
        if not truth.any():
            return {"miou": None, "pixel_accuracy": None}
        occurs = (either := truth + said - both) > 0
        return {
            "miou": float(np.mean(both[occurs] / either[occurs])),
            "pixel_accuracy": float(both.sum() / truth.sum()),
        }

    def is_at_chance(self, measures: Measures) -> bool:
        """No better than the commonest class everywhere."""
        return bool(self._total[0].sum() <= self._total[1].max() < self._total[1].sum())

    def alternatives(self) -> Iterator[dict[str, Any]]:
        yield {"reduce_zero_label": not self.settings["reduce_zero_label"]}

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        mask = self._mask(unit)
        return with_classes(seen, self._answer(parts, mask) if parts else mask)

    def write_files(self, folder: Path, partial: bool) -> None:
        super().write_files(folder, partial)
        rows = (
            (
                *(label, name, truth, said),
                round(both / (truth + said - both), 6) if truth + said else None,
                round(both / truth, 6) if truth else None,
            )
            for label, (name, both, truth, said) in enumerate(
                zip(self._names, *self._total.tolist(), strict=True)
            )
        )
        header = ("label", "name", "truth_pixels", "answer_pixels", "iou", "accuracy")
        write_table(folder / CLASSES_TABLE, header, rows)
