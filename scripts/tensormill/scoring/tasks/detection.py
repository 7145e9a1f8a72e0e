"""Boxes and masks: back into the image's pixels and the truth's classes, and then their AP."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import write_table
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.fields import ANY_CASE
from tensormill.scoring.chance import ChanceTest
from tensormill.scoring.heads.base import Expected
from tensormill.scoring.heads.boxes import Boxes, BoxRows
from tensormill.scoring.heads.detector import BOX_FORMATS, BOX_UNITS, Detections, Detector, nms
from tensormill.scoring.heads.detr import Detr
from tensormill.scoring.heads.yolo import YoloV5, YoloV8, YoloX
from tensormill.scoring.lazy import Array, Frame, Picture, drawing, np
from tensormill.scoring.metrics import Metric
from tensormill.scoring.options import Classes
from tensormill.scoring.outputs import BadResultError
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.tasks.annotations import read_annotations
from tensormill.scoring.tasks.average_precision import (
    COCO_MEASURES,
    FALSE,
    FOUND,
    ImageDetections,
    coco_ap,
    matches,
    voc_ap,
)
from tensormill.scoring.tasks.base import Decoded, Measures, TaskWithTruth, UnitResult
from tensormill.scoring.tasks.instance_masks import pasted

COCO_RESULTS = "coco_results.json"
COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_NUMBERINGS = {
    "order": "the model's class 0 is the first category, and so on",
    "order-from-1": "class 0 is the background, and 1 the first category",
    "ids": "a class is the category's id",
    "coco80": "the model has COCO's 80 classes, and the truth COCO's ids",
    "coco91": "the model gives COCO's ids, and the truth counts the 80 classes in order",
}
_CONFIDENT = 0.3  # the boxes that are drawn, and that make an image's answer
_WINDOWS_IOU = 0.5  # for a head that has no NMS of its own
_FAR = 1e6  # pixels
_MAX_DRAWN = 30
_AP50_OF_GUESSING = 0.05


class Detection(TaskWithTruth):
    name = "detection"
    metrics = tuple(
        Metric(name=name, in_summary=name in ("ap", "ap50", "ap75", "mask_ap"))
        for name in COCO_MEASURES + tuple(f"mask_{name}" for name in COCO_MEASURES)
    )
    heads = (Boxes, YoloV5, YoloV8, YoloX, Detr)
    needs_head = True
    head_after_python = BoxRows
    model_needs = ModelNeeds(architectures="ForObjectDetection", outputs=("logits", "pred_boxes"))
    has_plain_answers = False
    libraries = ("hotcoco",)
    no_truth_remedy = "Add it, which for a YOLO image with no object is an empty file"

    class Options(TaskWithTruth.Options):
        classes: Classes = None
        """With YOLO or VOC truth: the names of the classes, or for YOLO their number."""
        class_ids: (
            Annotated[Literal["order", "order-from-1", "ids", "coco80", "coco91"], ANY_CASE] | None
        ) = None
        """How the model's classes pair up with the truth's, where that does not show."""
        protocol: Annotated[Literal["coco", "voc07", "voc12"], ANY_CASE] | None = None
        """Whose AP. By default voc07 for VOC's XML, else coco."""

    options: Options
    head: Detector

    def load_truth(self) -> Expected:
        self.require_geometry()
        self._sizes = [self.first_frame(index).source_size for index in range(len(self.sources))]
        classes = self.options.classes
        self._annotations = read_annotations(self.truth, self.paired_truth, self._sizes, classes)
        self._require_same_sizes()
        if classes and self._annotations.uses_classes:
            self.record(classes=classes)
        usual_protocol = "voc07" if self._annotations.form == "voc" else "coco"
        self._protocol = self.options.protocol or usual_protocol
        self.record(protocol=self._protocol)
        self._found: dict[int, ImageDetections] = {}
        self._model_classes: int | None = None
        return Expected(inputs=self.input_kind, classes=len(self._annotations.categories))

    def _require_same_sizes(self) -> None:
        misfits = []
        for index, objects in self._annotations.images.items():
            if objects.size and objects.size != self._sizes[index]:
                height, width = self._sizes[index]
                their_height, their_width = objects.size
                misfits.append(
                    f"{self.sources[index]}: {width}x{height}, "
                    f"annotated as {their_width}x{their_height}"
                )
        if misfits:
            raise UserError(
                f"{self.truth.origin} is about images of other sizes. Export those that "
                "were annotated. If the sides are swapped, change the recipe's `exif`:",
                misfits,
            )

    def add(self, index: int, decoded: Decoded) -> None:
        windows = [self._in_source(found, frame) for found, frame in decoded]
        first_window, _ = decoded[0]
        self._model_classes = first_window.classes
        found = ImageDetections(
            boxes=np.concatenate([window.boxes for window in windows]),
            scores=np.concatenate([window.scores for window in windows]),
            categories=np.concatenate([window.categories for window in windows]),
            masks=[mask for window in windows for mask in window.masks or ()] or None,
        )
        if found.masks and len(found.masks) != len(found.scores):
            raise BadResultError("masks for only some of its windows")
        if len(windows) > 1:  # an object shows in each window that holds it
            iou = self.head.thresholds.nms_iou
            if iou is None:
                iou = _WINDOWS_IOU
            self.record(nms_iou=iou)
            kept = nms(found.corners, found.scores, found.categories, iou, len(found.scores))
            found = found.chosen(kept)
        self._found[index] = found

    def _in_source(self, found: Detections, frame: Frame) -> ImageDetections:
        """Rounded as the results file has them, so that it gives the same AP."""
        exact = frame.to_source(found.corners.astype(np.float64)).clip(-_FAR, _FAR)
        height, width = frame.source_size
        corners = exact.clip(0, (width, height, width, height)) if self.head.clip else exact
        sides = np.maximum(corners[:, 2:] - corners[:, :2], 0)
        return ImageDetections(
            boxes=np.concatenate([corners[:, :2], sides], axis=1).round(3),
            scores=found.scores.astype(np.float64).round(8),
            categories=found.labels.astype(np.int32),
            masks=None if found.masks is None else pasted(found.masks, exact, frame),
        )

    def _category_of(self, numbering: str) -> dict[int, int]:
        """From the model's classes to the truth's categories."""
        ids = list(self._annotations.categories)
        return {
            "order": dict(enumerate(ids)),
            "order-from-1": dict(enumerate(ids, 1)),
            "ids": {category: category for category in ids},
            "coco80": dict(enumerate(COCO_IDS)),
            "coco91": dict(zip(COCO_IDS, ids, strict=False)),
        }[numbering]

    def _fitting_numberings(self, seen: set[int]) -> list[str]:
        """By the number of the model's classes where that shows, and else by those that occur."""
        ids = list(self._annotations.categories)
        classes = self._model_classes
        if self._annotations.is_open:  # only the classes that occur are known
            from_zero = 0 in seen or not seen or self.head.counts_from_zero(classes)
            has_enough = not classes or classes >= len(ids)
            return ["order"] if from_zero and has_enough else []
        if classes:
            counts = {"order": len(ids), "order-from-1": len(ids) + 1, "ids": ids[-1] + 1}
            if self.head.lists_classes:  # so it has no background, under either name
                counts = {way: count for way, count in counts.items() if way != "order-from-1"}
                if ids[-1] == len(ids):
                    del counts["ids"]
            return [way for way, count in counts.items() if count == classes]
        ways = ("order", "order-from-1", "ids")
        fitting = [way for way in ways if seen <= self._category_of(way).keys()]
        # A model that gives ids may now and then give one that was never used.
        if not fitting and all(ids[0] <= label <= ids[-1] for label in seen):
            return ["ids"]
        return fitting

    def _guessed_numbering(self) -> str:
        seen: set[int] = set()
        for found in self._found.values():
            seen.update(np.unique(found.categories).tolist())
        fitting = self._fitting_numberings(seen)
        readings = {tuple(map(self._category_of(way).get, seen)) for way in fitting}
        if len(readings) == 1:
            return fitting[0]
        ids = list(self._annotations.categories)
        if self._model_classes:
            model = f"{self._model_classes:,} classes"
        else:
            model = f"the classes {min(seen):,} to {max(seen):,}"
        raise UserError(
            f"the model has {model}, and {self.truth.origin} has {len(ids):,}, with ids from "
            f"{ids[0]} to {ids[-1]}. Check `head`, or say how they pair up with `class_ids`:",
            [f"{way}: {meaning}" for way, meaning in _NUMBERINGS.items()],
        )

    def finish(self) -> None:
        self._numbering = self.options.class_ids or self._guessed_numbering()
        self.record(class_ids=self._numbering)
        self._give_categories()
        self.results = {index: self._result(index) for index in self._found}

        self._has_masks = any(found.masks for found in self._found.values())
        truths = [self._annotations.images[index] for index in self._found]
        is_outlined = all(objects.size and all(objects.outlines) for objects in truths)
        is_coco = self._annotations.form == self._protocol == "coco"
        if self._has_masks and not (is_outlined and is_coco):
            self._has_masks = False
            self.notes.append("masks are not scored: that needs COCO's protocol and its outlines")
        used = self.head.used | self.used
        shown = ("protocol", "class_ids", "confidence", "nms_iou", "max_boxes")
        self.notes.append(", ".join(f"{key} {used[key]}" for key in shown if used.get(key)))

    def _give_categories(self) -> None:
        """In place of the model's classes. Boxes that have none are dropped."""
        category_of = self._category_of(self._numbering)
        dropped = 0
        for index, found in self._found.items():
            ids = [category_of.get(label) for label in found.categories.tolist()]
            kept = np.flatnonzero([category in self._annotations.categories for category in ids])
            dropped += len(ids) - len(kept)
            categories = np.array([ids[row] for row in kept.tolist()], np.int32)
            self._found[index] = found.chosen(kept)._replace(categories=categories)
        if dropped:
            self.facts["boxes_of_other_classes"] = dropped
            boxes = counted(dropped, "box", "boxes")
            self.notes.append(f"{boxes} of classes that the truth lacks, not scored")

    def _confident(self, index: int) -> ImageDetections:
        found = self._found[index]
        return found.chosen(np.flatnonzero(found.scores >= _CONFIDENT))

    def _result(self, index: int) -> UnitResult:
        objects = self._annotations.images[index]
        found = self._confident(index)
        states = matches(found, objects)
        right = int((states == FOUND).sum())
        false = int((states == FALSE).sum())
        return UnitResult(
            index,
            self.sources[index],
            truth=self._listed(objects.wanted),
            answer=f"{self._listed(found.categories)} ({right} right, {false} false)",
            quality=(2 * right + 1) / (right + false + len(objects.wanted) + 1),
        )

    def _listed(self, categories: Array) -> str:
        names = self._annotations.categories
        counts = sorted(Counter(categories.tolist()).items())
        return ", ".join(f"{count} {names[category]}" for category, count in counts) or "nothing"

    def measures(self, units: Sequence[int]) -> Measures:
        found = {index: self._found[index] for index in units}
        measures: Measures
        if self._protocol == "coco":
            measures, by_category = coco_ap(self._annotations, found, of_masks=False)
        else:
            by_category = voc_ap(self._annotations, found, eleven_points=self._protocol == "voc07")
            mean = float(np.mean(list(by_category.values()))) if by_category else None
            measures = {"ap": mean, "ap50": mean}
        if len(units) < len(self._found):  # for an interval, which is of box AP alone
            return measures
        self._by_category = by_category
        if self._has_masks:
            of_masks, _ = coco_ap(self._annotations, found, of_masks=True)
            measures |= {f"mask_{name}": value for name, value in of_masks.items()}
        return measures

    def chance_test(self, measures: Measures) -> ChanceTest | None:
        ap50 = measures["ap50"]
        if ap50 is None:
            return None
        images = self._annotations.images
        with_objects = sum(len(images[index].wanted) > 0 for index in self._found)
        return ChanceTest(value=ap50, count=with_objects, guessing=_AP50_OF_GUESSING)

    def alternatives(self) -> Iterator[dict[str, Any]]:
        for way in _NUMBERINGS:
            yield {"class_ids": way}
        for head in self.heads:
            if self.head.lists_classes and head.lists_classes:
                yield {"head": head.name}
        for box_format, box_units in product(BOX_FORMATS, BOX_UNITS):
            yield {"class_ids": self._numbering, "box_format": box_format, "box_units": box_units}

    def picture(self, unit: int, seen: Picture, decoded: Decoded | None) -> Picture:
        from hotcoco import mask as rle

        names = self._annotations.categories
        if decoded:
            found = self._confident(unit)
            corners, categories = found.corners, found.categories.tolist()
            scored = zip(categories, found.scores, strict=True)
            captions = [f"{names[category]} {score:.2f}" for category, score in scored]
            masks = list(found.masks or ())
        else:
            objects = self._annotations.images[unit]
            corners, categories = objects.corners[~objects.ignored], objects.wanted.tolist()
            captions = [names[category] for category in categories]
            masks = self._true_masks(unit) if self._has_masks else []
        if masks:
            labels = np.full(self._sizes[unit], -1)
            for mask, category in zip(masks[:_MAX_DRAWN], categories, strict=False):
                labels[rle.decode(mask) > 0] = category % 1000
            seen = drawing.with_classes(seen, labels)
        corners = corners * (max(seen.size) / max(self._sizes[unit]))
        boxes = list(zip(corners, categories, captions, strict=True))
        return drawing.with_boxes(seen, reversed(boxes[:_MAX_DRAWN]))  # the best on top

    def _true_masks(self, index: int) -> list[Any]:
        from hotcoco import mask as rle

        objects = self._annotations.images[index]
        height, width = self._sizes[index]
        masks = []
        for outline, ignored in zip(objects.outlines, objects.ignored, strict=False):
            if ignored:
                continue
            is_polygons = isinstance(outline, list)
            masks.append(
                rle.merge(rle.frPyObjects(outline, height, width)) if is_polygons else outline
            )
        return masks

    def write_files(self, folder: Path, partial: bool, failures: Sequence[str]) -> None:
        super().write_files(folder, partial, failures)
        counts: Counter[int] = Counter()
        for index in self._found:
            counts.update(self._annotations.images[index].wanted.tolist())
        rows = []
        for category, name in self._annotations.categories.items():
            ap = round(self._by_category[category], 6) if counts[category] else None
            rows.append((category, name, counts[category], ap))
        write_table(folder / CLASSES_TABLE, ("id", "name", "objects", "ap"), rows)

        with open(folder / COCO_RESULTS, "w", encoding="ascii") as file:
            file.write("[")
            separator = ""
            for index, found in self._found.items():
                if len(found.scores):
                    file.write(separator + self._as_json(index))
                    separator = ",\n"
            file.write("]\n")

    def _as_json(self, index: int) -> str:
        """One image's results, without the brackets of their list."""
        found = self._found[index]
        image_id = self._annotations.images[index].image_id
        columns = (found.categories.tolist(), found.boxes.tolist(), found.scores.tolist())
        rows = [
            {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
            for category, box, score in zip(*columns, strict=True)
        ]
        for row, mask in zip(rows, found.masks or (), strict=False):
            row["segmentation"] = mask
        return json.dumps(rows, separators=(",", ":"))[1:-1]
