"""DETR and its kin: class scores and a box for each query, with no threshold, NMS or clipping."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from tensormill.fields import ANY_CASE
from tensormill.scoring.heads.base import Guess, RawFiles, unbatched
from tensormill.scoring.heads.class_scores import (
    ClassScoreOptions,
    ScoreForm,
    settle_score_form,
)
from tensormill.scoring.heads.detector import Detections, Detector, Thresholds, as_corners
from tensormill.scoring.heads.detr_models import ARCHITECTURES
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

Extent = Literal["image", "tensor"]
_USUAL_QUERIES = (100, 300, 900)
_COCO_IDS = 91
_CONFIDENT = 0.5
_MIN_PADDING = 0.05  # of a side. Less is lost in the error of a box
_ENOUGH_SIDES = 10


class _Queries(NamedTuple):
    scores: Array  # queries x classes
    boxes: Array
    frame: Frame


class Detr(Detector):
    name = "detr"
    clips = False

    class Options(ClassScoreOptions):
        box_extent: Annotated[Extent, ANY_CASE] | None = None
        """What a DETR's boxes are fractions of: the whole tensor, or the image without padding."""

    options: Options
    _boxes_come_first = False  # where the shapes do not tell, since there are four classes
    _form = ScoreForm("softmax", are_logits=True)
    _extent: Extent = "tensor"

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        if len(files.sizes) != 2:
            return
        for box_bytes in set(files.sizes):
            for dtype, count in files.counts(box_bytes):
                queries = count // 4
                if queries:
                    shapes = [(queries, 4 * size // box_bytes) for size in files.sizes]
                    layout = tuple(Spec(dtype, shape) for shape in shapes)
                    yield Guess(layout, is_usual=queries in _USUAL_QUERIES)

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        classes = self.expected.classes
        columns = (4, classes, classes + 1, _COCO_IDS, _COCO_IDS + 1)
        if len(shape) == 2 and (shape[0] in _USUAL_QUERIES or shape[1] in columns):
            return 1
        return None

    def soundness(self, values: Array) -> float | None:
        """Whether nearly all the boxes lie inside the tensor. Class scores tell nothing."""
        if values.shape[1] != 4 or values.min() < -0.1 or values.max() > 1.1:
            return None
        corners = as_corners(values, self.options.box_format or "cxcywh")
        are_inside = (abs(corners - 0.5) < 0.52).all(axis=1)
        return float(are_inside.mean() > 0.9)

    def expects(self, frame: Frame) -> str:
        return "DETR's two outputs: queries x classes, and queries x 4"

    def counts_from_zero(self, classes: int | None) -> bool:
        return classes != _COCO_IDS

    def settle(self, survey: Survey) -> None:
        architecture = ARCHITECTURES.get(self.expected.model.get("architecture") or "")
        samples = self._fitting(survey)
        if samples and samples[0].scores.shape[1] == 4:
            scores_outside = sum(_outside_fractions(sample.scores) for sample in samples)
            if scores_outside < sum(_outside_fractions(sample.boxes) for sample in samples):
                self._boxes_come_first = True
                samples = self._fitting(survey)
        if not samples:  # the run lists what is wrong with each
            return

        queries = len(samples[0].boxes)
        known = architecture.activation if architecture else None
        tables = (sample.scores for sample in samples)
        self._form = settle_score_form(self, self.options, tables, known)
        max_boxes = architecture.max_boxes if architecture else None
        self.set_thresholds(Thresholds(max_boxes=max_boxes or queries))
        self._settle_extent(samples, uses_mask=not architecture or architecture.uses_mask)
        super().settle(survey)

    def _fitting(self, survey: Survey) -> list[_Queries]:
        return [queries for queries, _ in survey.readable(self._queries)]

    def _settle_extent(self, samples: Sequence[_Queries], uses_mask: bool) -> None:
        """A model that is told of the padding leaves it out. But a device may make that mask
        itself, or drop ours, so what the boxes show counts for more than the export's inputs."""
        box_format, box_units = self.box_form("cxcywh", "fractions")
        if box_units != "fractions":
            return
        confident = []
        for sample in samples:
            is_confident = self._probabilities(sample.scores).max(axis=1) > _CONFIDENT
            confident.append((as_corners(sample.boxes[is_confident], box_format), sample.frame))
        has_mask = any("mask" in name.lower() for name in self.expected.input_names)
        usual: Extent = "image" if has_mask and uses_mask else "tensor"
        self._extent = self.options.box_extent or _extent_shown(confident) or usual
        self.record(box_extent=self._extent)

        is_padded = any(_padding(sample.frame).max() > 1e-3 for sample in samples)
        if is_padded and not self.options.box_extent:
            meanings = {"image": "the image without its padding", "tensor": "the whole tensor"}
            other = "tensor" if self._extent == "image" else "image"
            self.assume(
                f"boxes are fractions of {meanings[self._extent]}. "
                f"If of {meanings[other]}, set `box_extent: {other}`"
            )
            if self._extent == "image" and not has_mask:
                self.assume(
                    "the model knew where the padding is, though the export has no mask. If it did "
                    "not, the padding has misled it: stretch the images, or add `pixel_mask`"
                )

    def parts(self, outputs: Named, frame: Frame) -> Named:
        scores, boxes, _ = self._queries(outputs, frame)
        return {"boxes": boxes, "scores": self._probabilities(scores)}

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        scores, boxes, _ = self._queries(outputs, frame)
        by_class = self._probabilities(scores).T
        multi_label = self.options.multi_label
        if multi_label is None:
            multi_label = self._form.activation == "sigmoid"
        labels, queries = self.candidates(by_class, multi_label)
        corners = self._corners(boxes, frame)[queries]
        return Detections(corners, by_class[labels, queries], labels, len(by_class))

    def _queries(self, outputs: Named, frame: Frame) -> _Queries:
        arrays = [unbatched(values, 2) for values in outputs.values()]
        if [array.ndim for array in arrays] != [2, 2]:
            misfit = self.misfit(outputs, frame)
            if len(arrays) == 1:
                raise BadResultError(f"{misfit} (Ultralytics' RT-DETR takes `head: yolov8`)")
            raise misfit
        scores, boxes = arrays
        if boxes.shape[1] != 4 or self._boxes_come_first:
            scores, boxes = boxes, scores
        if boxes.shape != (len(scores), 4) or not scores.size:
            raise self.misfit(outputs, frame)
        if scores.shape[1] == 1 and self.options.activation == "softmax":
            raise BadResultError("one class score, which leaves none for softmax's 'no object'")
        return _Queries(scores, boxes, frame)

    def _probabilities(self, scores: Array) -> Array:
        """Of the real classes. A softmax has one more at the end, for "no object"."""
        probabilities = self._form.probabilities(scores)
        return probabilities[:, :-1] if self._form.activation == "softmax" else probabilities

    def _corners(self, boxes: Array, frame: Frame) -> Array:
        box_format, box_units = self.box_form("cxcywh", "fractions")
        if box_units != "fractions":
            return self.corners(boxes, frame, "cxcywh", "fractions").astype(np.float64)
        corners = as_corners(boxes, box_format).astype(np.float64)
        height, width = frame.size
        left, top, right, bottom = (
            frame.visible() if self._extent == "image" else (0, 0, width, height)
        )
        width_and_height = [right - left, bottom - top]
        in_pixels: Array = corners * (width_and_height * 2) + [left, top, left, top]
        return in_pixels


def _outside_fractions(table: Array) -> int:
    """How many values could be no box's. A probability is often near 0, and a box's side seldom."""
    return int(((table < 0.005) | (table > 1.1)).sum())


def _padding(frame: Frame) -> Array:
    """At the left, top, right and bottom, as fractions of the tensor."""
    height, width = frame.size
    padding: Array = abs(np.divide(frame.visible(), (width, height, width, height)) - (0, 0, 1, 1))
    return padding


def _extent_shown(samples: Sequence[tuple[Array, Frame]]) -> Extent | None:
    """Takes each sample's boxes as corners. Fractions of the tensor keep out of its padding.

    Fractions of the image are about as common deep in the padding as just inside its edge.
    """
    in_padding = 0
    near_padding = 0
    for corners, frame in samples:
        padding = _padding(frame)
        sides = padding >= _MIN_PADDING
        # How far each side of a box is from the tensor's edge, in widths of the padding there.
        gaps = ((corners - (0, 0, 1, 1)) * (1, 1, -1, -1))[:, sides] / padding[sides]
        in_padding += int((gaps < 0.75).sum())
        near_padding += int(((gaps >= 0.75) & (gaps < 1.5)).sum())
    if in_padding >= 3 and in_padding >= near_padding / 2:
        return "image"
    if near_padding >= _ENOUGH_SIDES and in_padding <= near_padding / 10:
        return "tensor"
    return None
