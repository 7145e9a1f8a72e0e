"""Boxes and masks: back into the image's pixels and the truth's classes, and then their AP."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tensormill.core.errors import UserError
from tensormill.core.phrases import counted
from tensormill.core.tables import write_table
from tensormill.exports.geometry import Array, Frame, Resampler
from tensormill.exports.lists import CLASSES_TABLE
from tensormill.reports.drawing import with_boxes, with_classes
from tensormill.scoring.heads.base import Expected, sigmoid
from tensormill.scoring.heads.detector import BOX_FORMATS, Detections, nms
from tensormill.scoring.runners.outputs import BadResultError
from tensormill.scoring.tasks.annotations import read_annotations
from tensormill.scoring.tasks.average_precision import (
    FALSE,
    FOUND,
    ImageDetections,
    coco_ap,
    matches,
    voc_ap,
)
from tensormill.scoring.tasks.base import Measures, Parts, Result, Task

COCO_RESULTS = "coco_results.json"
COCO_IDS = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
_YOLOS = ("yolov5", "yolov8", "yolox")
_CONFIDENT = 0.3  # the boxes that are drawn, and that make an image's answer
_WINDOWS_IOU, _FAR = 0.5, 1e6
_MOST_DRAWN = 30


class Detection(Task):
    libraries = ("hotcoco",)

    def load_truth(self) -> Expected:
        export, settings = self.pictures(), self.settings
        self._sizes = [export.frames[one.rows[0]].source_size for one in export.originals]
        truth = self._truth = read_annotations(
            self.given["truth"], self.paired_truth, self._sizes, settings["classes"]
        )
        if others := [
            f"{self.sources[place]}: {own[1]}x{own[0]}, annotated as {one.size[1]}x{one.size[0]}"
            for place, one in truth.images.items()
            if one.size and one.size != (own := self._sizes[place])
        ]:
            raise UserError(
                f"{self.given['truth'].origin} is about images of other sizes. Export those that "
                "were annotated. If the sides are swapped, change the recipe's `exif`:",
                others,
            )
        self._protocol = settings.use("protocol", "voc07" if truth.form == "voc" else "coco")
        self._found: dict[int, ImageDetections] = {}
        self._model_classes: int | None = None
        return Expected(export.kind, len(truth.categories))

    def add(self, place: int, parts: Parts) -> None:
        found = [self._in_source(*part) for part in parts]
        self._model_classes = parts[0][0].classes
        boxes, scores, labels = (np.concatenate([one[k] for one in found]) for k in range(3))
        masks = [mask for one in found for mask in one.masks or ()] or None
        if masks and len(masks) != len(scores):
            raise BadResultError("masks for only some of its windows")
        self._found[place] = whole = ImageDetections(boxes, scores, labels, masks)
        if len(parts) > 1:  # an object shows in each window that holds it
            iou = self.settings.use("nms_iou", self.settings.used.get("nms_iou", _WINDOWS_IOU))
            self._found[place] = whole.chosen(nms(whole.corners, scores, labels, iou, len(scores)))

    def _in_source(self, found: Detections, frame: Frame) -> ImageDetections:
        """Rounded as the results file has them, so that it gives the same AP."""
        exact = frame.to_source(found.corners.astype(np.float64)).clip(-_FAR, _FAR)
        corners = exact
        if self.settings.use("clip", self.settings["head"] != "detr"):
            corners = exact.clip(0, frame.source_size[::-1] * 2)
        sides = np.maximum(corners[:, 2:] - corners[:, :2], 0)
        boxes = np.concatenate([corners[:, :2], sides], axis=1).round(3)
        masks = None if found.masks is None else pasted(found.masks, exact, frame)
        scores = found.scores.astype(np.float64).round(8)
        return ImageDetections(boxes, scores, found.labels.astype(np.int32), masks)

    def _numberings(self) -> dict[str, dict[int, int]]:
        """From the model's classes to the truth's categories."""
        ids = list(self._truth.categories)
        return {
            "order": dict(enumerate(ids)),
            "order-from-1": dict(enumerate(ids, 1)),
            "ids": {one: one for one in ids},
            "coco80": dict(enumerate(COCO_IDS)),
            "coco91": dict(zip(COCO_IDS, ids, strict=False)),
        }

    def _numbering(self, seen: set[int]) -> str:
        """By the number of the model's classes where that shows, and else by those that occur."""
        ids, classes, ways = list(self._truth.categories), self._model_classes, self._numberings()
        is_yolo = self.settings["head"] in _YOLOS
        if self._truth.is_open:  # only the classes that occur are known
            from_0 = (
                0 in seen
                or not seen
                or is_yolo
                or (self.settings["head"] == "detr" and classes != 91)
            )
            fitting = ["order"] * (from_0 and (classes or len(ids)) >= len(ids))
        elif classes:
            counts = {"order": len(ids), "order-from-1": 0 if is_yolo else len(ids) + 1}
            counts["ids"] = 0 if is_yolo and ids[-1] == len(ids) else ids[-1] + 1
            fitting = [way for way, count in counts.items() if count == classes]
        else:
            fitting = [way for way in ("order", "order-from-1", "ids") if seen <= ways[way].keys()]
            # A model that gives ids may now and then give one that was never used.
            fitting = fitting or ["ids"] * all(ids[0] <= one <= ids[-1] for one in seen)
        if len({tuple(map(ways[way].get, seen)) for way in fitting}) == 1:
            return fitting[0]
        model = f"{classes:,} classes" if classes else f"the classes {min(seen):,} to {max(seen):,}"
        raise UserError(
            f"the model has {model}, and {self.given['truth'].origin} has {len(ids):,}, with ids "
            f"from {ids[0]} to {ids[-1]}. Check `head`, or say how they pair up with `class_ids`:",
            [
                "order: the model's class 0 is the first category, and so on",
                "order-from-1: class 0 is the background, and 1 the first category",
                "ids: a class is the category's id",
                "coco80: the model has COCO's 80 classes, and the truth COCO's ids",
                "coco91: the model gives COCO's ids, and the truth counts the 80 classes in order",
            ],
        )

    def finish(self) -> None:
        seen = {label for one in self._found.values() for label in np.unique(one[2]).tolist()}
        way = self.settings.use("class_ids", self.settings["class_ids"] or self._numbering(seen))
        category_of, names, unknown = self._numberings()[way], self._truth.categories, 0
        for place, found in self._found.items():
            ids = [category_of.get(label) for label in found.categories.tolist()]
            kept = np.flatnonzero([one in names for one in ids])
            unknown += len(ids) - len(kept)
            known = np.array([ids[row] for row in kept.tolist()], np.int32)
            self._found[place] = found.chosen(kept)._replace(categories=known)
            self.results[place] = self._result(place)
        if unknown:
            self.facts["boxes_of_other_classes"] = unknown
            boxes = counted(unknown, "box", "boxes")
            self.notes.append(f"{boxes} of classes that the truth lacks, not scored")
        self._has_masks = any(one.masks for one in self._found.values())
        truths = [self._truth.images[place] for place in self._found]
        is_outlined = all(one.size and all(one.outlines) for one in truths)
        if self._has_masks and not (is_outlined and self._truth.form == self._protocol == "coco"):
            self._has_masks = False
            self.notes.append("masks are not scored: that needs COCO's protocol and its outlines")
        used = self.settings.used
        shown = ("protocol", "class_ids", "confidence", "nms_iou", "max_boxes")
        self.notes.append(", ".join(f"{key} {used[key]}" for key in shown if used.get(key)))

    def _confident(self, place: int) -> ImageDetections:
        found = self._found[place]
        return found.chosen(np.flatnonzero(found.scores >= _CONFIDENT))

    def _result(self, place: int) -> Result:
        truth, found = self._truth.images[place], self._confident(place)
        states, wanted = matches(found, truth), truth.categories[~truth.ignored]
        right, false = int((states == FOUND).sum()), int((states == FALSE).sum())
        said = f"{self._listed(found.categories)} ({right} right, {false} false)"
        quality = (2 * right + 1) / (right + false + len(wanted) + 1)
        return Result(place, self.sources[place], self._listed(wanted), said, quality)

    def _listed(self, categories: Array) -> str:
        counts = sorted(Counter(categories.tolist()).items())
        return ", ".join(f"{n} {self._truth.categories[one]}" for one, n in counts) or "nothing"

    def measures(self, units: Sequence[int]) -> Measures:
        found = {place: self._found[place] for place in units}
        measures: Measures
        if self._protocol == "coco":
            measures, by_category = coco_ap(self._truth, found, of_masks=False)
        else:
            by_category = voc_ap(self._truth, found, eleven_points=self._protocol == "voc07")
            mean = float(np.mean(list(by_category.values()))) if by_category else None
            measures = {"ap": mean, "ap50": mean}
        if len(units) == len(self._found):  # the rest serve an interval, of box AP alone
            self._by_category = by_category
            of_masks = coco_ap(self._truth, found, of_masks=True)[0] if self._has_masks else {}
            measures |= {f"mask_{name}": value for name, value in of_masks.items()}
        return measures

    def is_at_chance(self, measures: Measures) -> bool:
        return measures["ap50"] is not None and measures["ap50"] < 0.05

    def alternatives(self) -> Iterator[dict[str, Any]]:
        way = {"class_ids": self.settings.used["class_ids"]}
        yield from ({"class_ids": one} for one in self._numberings())
        if self.settings["head"] in _YOLOS:
            yield from ({"head": one} for one in _YOLOS)
        for box_format, units in product(BOX_FORMATS, ("pixels", "fractions")):
            yield way | {"box_format": box_format, "box_units": units}

    def picture(self, unit: int, seen: Image.Image, parts: Parts | None) -> Image.Image:
        from hotcoco import mask as rle

        names, shown = self._truth.categories, self._confident(unit) if parts else None
        if shown is None:
            truth, size = self._truth.images[unit], self._sizes[unit]
            corners, categories = truth.corners[~truth.ignored], truth.categories[~truth.ignored]
            captions = [names[one] for one in categories.tolist()]
            outlines = zip(truth.outlines if self._has_masks else (), truth.ignored, strict=False)
            masks = [
                rle.merge(rle.frPyObjects(one, *size)) if isinstance(one, list) else one
                for one, ignored in outlines
                if not ignored
            ]
        else:
            corners, categories, masks = shown.corners, shown.categories, list(shown.masks or ())
            pairs = zip(categories.tolist(), shown.scores, strict=True)
            captions = [f"{names[one]} {score:.2f}" for one, score in pairs]
        if masks:
            labels = np.full(self._sizes[unit], -1)
            for mask, category in zip(masks[:_MOST_DRAWN], categories, strict=False):
                labels[rle.decode(mask) > 0] = category % 1000
            seen = with_classes(seen, labels)
        corners = corners * (max(seen.size) / max(self._sizes[unit]))
        boxes = list(zip(corners, categories.tolist(), captions, strict=True))
        return with_boxes(seen, boxes[:_MOST_DRAWN][::-1])

    def write_files(self, folder: Path, partial: bool) -> None:
        super().write_files(folder, partial)
        objects = (self._truth.images[place] for place in self._found)
        counts = Counter(id_ for one in objects for id_ in one.categories[~one.ignored].tolist())
        rows = (
            (id_, name, counts[id_], round(self._by_category[id_], 6) if counts[id_] else None)
            for id_, name in self._truth.categories.items()
        )
        write_table(folder / CLASSES_TABLE, ("id", "name", "objects", "ap"), rows)
        with open(folder / COCO_RESULTS, "w", encoding="ascii") as file:
            file.write("[")
            lines = (self._as_json(place) for place, one in self._found.items() if len(one.scores))
            file.writelines(",\n" * bool(number) + text for number, text in enumerate(lines))
            file.write("]\n")

    def _as_json(self, place: int) -> str:
        found = self._found[place]
        columns: Mapping[str, Sequence[Any]] = {
            "image_id": [self._truth.images[place].image_id] * len(found.scores),
            "category_id": found.categories.tolist(),
            "bbox": found.boxes.tolist(),
            "score": found.scores.tolist(),
            **({"segmentation": found.masks} if found.masks else {}),
        }
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        return json.dumps(rows, separators=(",", ":"))[1:-1]


def pasted(masks: Array, corners: Array, frame: Frame) -> list[dict[str, Any]]:
    """Each mask in the whole image, run-length encoded. One that spans its box fades to nothing
    outside it, as in Detectron2."""
    from hotcoco import mask as rle

    size, encoded = frame.source_size, []
    shares = masks.astype(np.float32)
    shares = sigmoid(shares) if shares.size and shares.min() < 0 else shares
    for mask, (left, top, right, bottom) in zip(shares, corners.tolist(), strict=True):
        canvas = np.zeros(size, np.uint8, order="F")
        if mask.shape == frame.size:
            resampler = Resampler(mask.shape, frame, size)
            canvas[resampler.covered] = resampler.bilinear(mask) >= 0.5
        elif right > left and bottom > top:
            rows, columns = mask.shape
            down, across = rows / (bottom - top), columns / (right - left)
            padded = rows + 2, columns + 2
            inside = Frame(padded, size, down, across, 1 - top * down, 1 - left * across)
            resampler = Resampler(padded, inside, size)
            canvas[resampler.covered] = resampler.bilinear(np.pad(mask, 1)) >= 0.5
        one = rle.encode(canvas)
        encoded.append({"size": list(size), "counts": bytes(one["counts"]).decode()})
    return encoded
