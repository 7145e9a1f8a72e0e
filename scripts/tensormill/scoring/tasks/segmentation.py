"""Mean intersection over union, with each class's pixels summed over the whole set."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from tensormill.core.errors import UserError
from tensormill.core.tables import write_table
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.fields import ANY_CASE, listed
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.dense import ClassMap
from tensormill.scoring.lazy import Array, Frame, Picture, drawing, geometry, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import MAX_CLASSES, Classes
from tensormill.scoring.outputs import BadResultError
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.base import Decoded, Measures, TaskWithTruth, UnitResult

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
_IGNORED = -1
_UNKNOWN = -2
_USUALLY_IGNORED = 255
_MaskValue = Annotated[int, Field(ge=0, le=MAX_CLASSES)]


class Segmentation(TaskWithTruth):
    name = "segmentation"
    metrics = (Metric(name="miou"), Metric(name="pixel_accuracy"))
    heads = (ClassMap,)
    model_needs = ModelNeeds(architectures="ForSemanticSegmentation", outputs=("logits",))
    has_plain_answers = False

    class Options(TaskWithTruth.Options):
        classes: Classes = None
        """The number of classes, or their names."""
        ignore: Annotated[list[_MaskValue], BeforeValidator(listed)] | None = None
        """The masks' values that are not scored. By default 255."""
        reduce_zero_label: bool = False
        """0 is not scored, and the classes start at 1, as in ADE20K."""
        mask_ids: Annotated[Literal["classes", "cityscapes"], ANY_CASE] | None = None
        """What the masks hold. By default Cityscapes' ids if named *_labelIds.png."""
        align_corners: bool = False
        """As in PyTorch, when logits are resized."""

    options: Options

    def load_truth(self) -> Expected:
        self.require_geometry()
        names = self.truth.images()
        with_ids = [name for name in names if name.endswith("_labelIds.png")]
        with_train_ids = [name for name in names if "_labelTrainIds." in name]
        names = with_ids or with_train_ids or names
        self._files = {index: names[at] for index, at in self.paired_truth(names).items()}

        mask_ids = self.options.mask_ids or ("cityscapes" if with_ids else "classes")
        self._names = self._class_names(mask_ids)
        self._class_of = self._class_of_values(mask_ids)
        self.record(mask_ids=mask_ids, classes=self.options.classes or len(self._names))
        self._counts: dict[int, Array] = {}  # each class's pixels: in both, in truth, in answer
        self._cropped_pixels = 0
        return Expected(inputs=self.input_kind, classes=len(self._names))

    def _class_names(self, mask_ids: str) -> list[str]:
        classes = self.options.classes
        if not classes and mask_ids != "cityscapes":
            raise UserError("segmentation needs `classes`: their number, or a list of names.")
        usual = list(_CITYSCAPES.values())
        names = [""] * classes if isinstance(classes, int) else classes or usual
        if mask_ids != "cityscapes":
            return list(names)
        if len(names) != len(usual):
            raise UserError(
                f"Cityscapes' ids stand for {len(usual)} classes, not {len(names):,}. "
                "Remove `classes`, or set `mask_ids: classes`."
            )
        return list(names) if any(names) else usual

    def _class_of_values(self, mask_ids: str) -> Array:
        """The class that each value of a mask stands for."""
        count = len(self._names)
        first = 0
        if mask_ids == "cityscapes":
            class_of = np.full(MAX_CLASSES + 1, _IGNORED, np.int32)
            class_of[list(_CITYSCAPES)] = range(count)
        else:
            self.record(reduce_zero_label=self.options.reduce_zero_label)
            first = int(self.options.reduce_zero_label)
            class_of = np.full(MAX_CLASSES + 1, _UNKNOWN, np.int32)
            class_of[:first] = _IGNORED
            class_of[first : first + count] = range(count)
        ignore = self.options.ignore
        if ignore is None:
            ignore = [_USUALLY_IGNORED] if first + count <= _USUALLY_IGNORED else []
        self.record(ignore=ignore)
        class_of[ignore] = _IGNORED
        return class_of

    def _mask(self, index: int) -> Array:
        """A palette's indexes are the classes, and its colours mean nothing."""
        name = self._files[index]
        values = np.asarray(self.truth.image(name))
        shown = self.truth.shown(name)
        if values.ndim == 3:
            if values.shape[2] > 2 and (values[..., :3] != values[..., :1]).any():
                raise UserError(f"{shown} holds colours. Give masks whose values are the classes.")
            values = values[..., 0]
        values = values.astype(np.int32)
        mask: Array = self._class_of.take(values, mode="clip")
        unknown = values[mask == _UNKNOWN]
        if unknown.size:
            raise UserError(
                f"{shown} has the value {unknown.min()}, which is none of the {len(self._names):,} "
                "classes. Check `classes`, or set `ignore`, `reduce_zero_label` or `mask_ids`."
            )
        return mask

    def _joined(self, decoded: Decoded) -> tuple[Array, Frame]:
        """An image's windows as one. Class maps vote."""
        if len(decoded) == 1:
            return decoded[0]
        labels = np.arange(len(self._names))[:, None, None]
        windows = [
            (values if values.ndim == 3 else values == labels, frame) for values, frame in decoded
        ]
        return geometry.join_windows(windows, self.options.align_corners)

    def _answer(self, decoded: Decoded, mask: Array) -> Array:
        """The class of each of the mask's pixels, or _IGNORED where the recipe cropped it off."""
        values, frame = self._joined(decoded)
        height, width = mask.shape
        own_height, own_width = frame.source_size
        if abs(height * own_width / (width * own_height) - 1) > 0.05:
            raise BadResultError(
                f"its mask is {width}x{height}, the image {own_width}x{own_height}"
            )
        answer = np.full(mask.shape, _IGNORED, np.int32)
        if values.ndim == 2:
            resampler = geometry.Resampler(values.shape, frame, mask.shape)
            answer[resampler.covered] = resampler.nearest(values)
            return answer
        align_corners = self.options.align_corners
        self.record(align_corners=align_corners)
        resampler = geometry.Resampler(values.shape[-2:], frame, mask.shape, align_corners)
        covered = answer[resampler.covered]
        best = np.full(covered.shape, -np.inf, np.float32)
        for label, plane in enumerate(values):  # one at a time, as all may take gigabytes
            resized = resampler.bilinear(plane)
            covered[resized > best] = label
            np.maximum(best, resized, out=best)
        return answer

    def add(self, index: int, decoded: Decoded) -> None:
        mask = self._mask(index)
        answer = self._answer(decoded, mask)
        self._cropped_pixels += int(np.count_nonzero((answer < 0) & (mask >= 0)))
        scored = (answer >= 0) & (mask >= 0)
        mask, answer = mask[scored], answer[scored]
        both, truth, said = (
            np.bincount(labels, minlength=len(self._names))
            for labels in (mask[mask == answer], mask, answer)
        )
        self._counts[index] = np.array([both, truth, said])
        miou = self.measures([index])["miou"]
        self.results[index] = UnitResult(
            index,
            self.sources[index],
            truth=f"{np.count_nonzero(truth)} classes",
            answer="no scored pixel" if miou is None else f"mIoU {miou:.4f}",
            quality=1 if miou is None else miou,
        )

    def _total(self, units: Sequence[int]) -> Array:
        total: Array = np.sum([self._counts[unit] for unit in units], axis=0)
        return total

    def finish(self) -> None:
        _, truth, said = self._total(list(self._counts))
        if self._cropped_pixels:
            share = self._cropped_pixels / (self._cropped_pixels + truth.sum())
            self.facts["cropped_pixels"] = self._cropped_pixels
            self.notes.append(
                f"the recipe crops off {share:.1%} of the pixels, which are not scored"
            )
        absent = int(np.count_nonzero(truth + said == 0))
        if absent:
            self.notes.append(
                f"{absent:,} of the classes occur nowhere, and are left out of the mean"
            )

    def measures(self, units: Sequence[int]) -> Measures:
        both, truth, said = self._total(units)
        if not truth.any():
            return {"miou": None, "pixel_accuracy": None}
        either = truth + said - both
        occurs = either > 0
        return {
            "miou": float(np.mean(both[occurs] / either[occurs])),
            "pixel_accuracy": float(both.sum() / truth.sum()),
        }

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        """By the classes' mean recall. A guess gets one in so many, however rare some are."""
        both, truth, _ = self._total(list(self._counts))
        occurs = truth > 0
        if not occurs.any():
            return None
        recall = float(np.mean(both[occurs] / truth[occurs]))
        guessing = 1 / int(occurs.sum())
        return ChanceTest(value=recall, count=len(self.results), guessing=guessing, is_mean=True)

    def alternatives(self) -> Iterator[dict[str, Any]]:
        yield {"reduce_zero_label": not self.options.reduce_zero_label}

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        mask = self._mask(unit)
        return drawing.with_classes(seen, self._answer(decoded, mask) if decoded else mask)

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        super().write_files(folder, partial, failures)
        rows = []
        for label, (both, truth, said) in enumerate(self._total(list(self._counts)).T.tolist()):
            iou = round(both / (truth + said - both), 6) if truth + said else None
            accuracy = round(both / truth, 6) if truth else None
            rows.append((label, self._names[label], truth, said, iou, accuracy))
        header = ("label", "name", "truth_pixels", "answer_pixels", "iou", "accuracy")
        write_table(folder / CLASSES_TABLE, header, rows)
