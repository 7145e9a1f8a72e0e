"""What detectors' heads share: box formats, thresholds and non-maximum suppression."""

from typing import ClassVar, NamedTuple

import numpy as np

from tensormill.exports.geometry import Array, Frame, overlaps
from tensormill.scoring.heads.base import Head

BOX_FORMATS = ("xyxy", "xywh", "cxcywh", "yxyx")
_MOST_CANDIDATES = 30_000  # as Ultralytics passes to its NMS
_COMPARED_AT_ONCE = 384


class Detections(NamedTuple):
    corners: Array  # x1, y1, x2, y2, in the tensor's pixels
    scores: Array
    labels: Array
    classes: int | None = None  # how many the model has, where its outputs show that
    masks: Array | None = None  # each spans its box, or the whole tensor


class Thresholds(NamedTuple):
    confidence: float
    nms_iou: float
    max_boxes: int
    multi_label: bool


class Detector(Head):
    takes_several = True
    usual: ClassVar[Thresholds]

    def corners(self, boxes: Array, frame: Frame, usual_format: str, usual_units: str) -> Array:
        """From the model's own form. Fractions are of the whole tensor."""
        corners = as_corners(boxes, self.settings.use("box_format", usual_format))
        if self.settings.use("box_units", usual_units) == "fractions":
            corners *= frame.size[::-1] * 2
        return corners

    def candidates(self, scores: Array) -> tuple[Array, Array]:
        """The class and the box of each score that passes. `scores` is classes x boxes."""
        passing = scores > self.settings.use("confidence", self.usual.confidence)
        if self.settings.use("multi_label", self.usual.multi_label):
            labels, boxes = np.divmod(np.flatnonzero(passing), scores.shape[1])
            return labels, boxes
        boxes = np.flatnonzero(passing.any(axis=0))
        return scores[:, boxes].argmax(axis=0), boxes

    def suppressed(self, found: Detections) -> Detections:
        iou = self.settings.use("nms_iou", self.usual.nms_iou)
        kept = nms(*found[:3], iou, self.settings.use("max_boxes", self.usual.max_boxes))
        return Detections(
            found.corners[kept], found.scores[kept], found.labels[kept], found.classes
        )


def as_corners(boxes: Array, box_format: str) -> Array:
    halves: list[Array] = np.split(boxes.astype(np.float32), 2, axis=1)
    first, second = halves
    if box_format == "xywh":
        second = first + second
    elif box_format == "cxcywh":
        first, second = first - second / 2, first + second / 2
    elif box_format == "yxyx":
        first, second = first[:, ::-1], second[:, ::-1]
    return np.concatenate([first, second], axis=1)


def nms(corners: Array, scores: Array, labels: Array, iou: float, most: int) -> Array:
    """The boxes that greedy suppression keeps within each class, the best first.

    A block of boxes is settled at a time, by iterating until no box's fate changes.
    """
    order = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES]
    kept = order[:0]
    for start in range(0, len(order), _COMPARED_AT_ONCE):
        rows = np.concatenate([kept, order[start : start + _COMPARED_AT_ONCE]])
        own, boxes, new = labels[rows].astype(np.int32), corners[rows], len(rows) - len(kept)
        better, worse = np.divmod(np.flatnonzero(own[:, None] == own[len(kept) :]), new)
        worse += len(kept)
        better, worse = better[better < worse], worse[better < worse]
        is_near = overlaps(boxes.take(better, 0), boxes.take(worse, 0)) > iou
        better, worse = better[is_near], worse[is_near]
        alive, before = np.ones(len(rows), bool), np.zeros(len(rows), bool)
        while not np.array_equal(alive, before):
            alive, before = np.ones(len(rows), bool), alive
            alive[worse[before[better]]] = False
        if len(kept := rows[alive]) >= most:
            break
    return kept[:most]
