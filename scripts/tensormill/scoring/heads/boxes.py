"""Models that decode their own boxes, such as mmdet's, Detectron2's and SSD, and users' heads."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import permutations, product
from typing import Annotated, Any

from pydantic import AfterValidator

from tensormill.fields import ANY_CASE
from tensormill.scoring.heads.base import Guess, Integers, RawFiles, numbers, unbatched
from tensormill.scoring.heads.box_roles import Role, guess_roles
from tensormill.scoring.heads.box_values import are_class_first, are_in_original
from tensormill.scoring.heads.class_scores import ClassScoreOptions, ScoreForm, settle_score_form
from tensormill.scoring.heads.detector import (
    BoxFormat,
    BoxUnits,
    Detections,
    Detector,
    Thresholds,
    as_corners,
)
from tensormill.scoring.heads.yolo_maps import is_one_for_each_cell
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec
from tensormill.scoring.signature import Shape
from tensormill.scoring.survey import Survey

_SSD = Thresholds(confidence=0.01, nms_iou=0.45, max_boxes=200)
_BEFORE_NMS = Thresholds(confidence=0.001, nms_iou=0.7, max_boxes=300)  # as in Ultralytics
_MAX_AFTER_NMS = 300
_CONFIDENT = 0.3
_USUAL_COUNTS = (100, 300, 1000, 8400, 8732)
_COCO_IDS = 91
_MASK_SIDE = 28
_MAX_FRACTION = 2  # a box may reach past the tensor's edge
_NEARLY_ALL = 0.9
_LABEL_ERROR = 0.25  # of a quantised class
_ROLES: dict[int, list[tuple[str, ...]]] = {  # by the number of outputs
    1: [("boxes",)],
    2: [("boxes", "labels"), ("boxes", "scores"), ("boxes", "count")],
    3: [("boxes", "scores", "labels"), ("boxes", "labels", "masks")],
    4: [("boxes", "scores", "labels", "masks"), ("boxes", "scores", "labels", "count")],
}


class BoxRows(Detector):
    """Rows of a box, a score and a class. It also takes what a user's function returns."""

    name = "rows"
    is_ragged = True
    may_repeat = True
    _format: BoxFormat = "xyxy"
    _units: BoxUnits = "pixels"
    _is_class_first = False

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for dtype, count in files.counts(files.sizes[0]):
            yield Guess((Spec(dtype, (count // 6, 6)),))

    def expects(self, frame: Frame) -> str:
        return "boxes with their scores and classes"

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        [rows] = outputs.values()
        return self.from_roles({"boxes": rows}, frame)

    def from_python(self, value: Any, frame: Frame) -> Detections:
        if not isinstance(value, dict):
            return self.decode({"returned": numbers(value)}, frame)
        if not {"boxes", "scores", "labels"} <= value.keys():
            raise BadResultError("the head must return `boxes`, `scores` and `labels`")
        parts = {role: numbers(values) for role, values in value.items()}
        return self.finished(self.from_roles(parts, frame), frame)

    def from_roles(self, parts: Named, frame: Frame) -> Detections:
        boxes, scores, labels = self._columns(parts, frame)
        kept = np.flatnonzero(
            _are_real(scores, labels, parts) & (scores > self.thresholds.confidence)
        )
        classes = labels[kept].round().astype(np.int64)
        if (abs(labels[kept] - classes) > _LABEL_ERROR).any():
            raise self.misfit(parts, frame)
        masks = None
        if "masks" in parts and len(boxes):
            masks = self._masks(parts, len(boxes), kept, classes, frame)
        corners = self.corners(boxes[kept], frame, self._format, self._units)
        return Detections(corners, scores[kept], classes, masks=masks)

    def _columns(self, parts: Named, frame: Frame) -> tuple[Array, Array, Array]:
        """The boxes, the scores and the labels. Those that no part gives follow each box."""
        rows = np.atleast_2d(unbatched(parts["boxes"], 2))
        if not rows.size:
            return np.zeros((0, 4)), np.zeros(0), np.zeros(0)
        if rows.ndim != 2 or rows.shape[1] < 4:
            raise self.misfit(parts, frame)
        if self._is_class_first and rows.shape[1] == 6:
            rows = rows[:, [2, 3, 4, 5, 1, 0]]
        spare_columns = list(rows.T[4:])
        found = []
        for role in ("scores", "labels"):
            if role in parts:
                found.append(parts[role].ravel())
            elif spare_columns:
                found.append(spare_columns.pop(0))
            else:
                raise self.misfit(parts, frame)
        scores, labels = found
        if spare_columns or not len(scores) == len(labels) == len(rows):
            raise self.misfit(parts, frame)
        return rows[:, :4], scores, labels.astype(np.float64)

    def _masks(self, parts: Named, count: int, kept: Array, labels: Array, frame: Frame) -> Array:
        """Each kept box's mask. A model gives one for each box, or one for each box and class."""
        masks = parts["masks"]
        size = masks.shape[-2:]
        if masks.ndim < 3 or not masks.size or masks.size % (count * math.prod(size)):
            raise self.misfit(parts, frame)
        masks = masks.reshape(count, -1, *size)
        classes = masks.shape[1]
        if classes > 1 and (labels >= classes).any():
            raise self.misfit(parts, frame)
        chosen: Array = masks[kept, labels] if classes > 1 else masks[kept, 0]
        return chosen


def _are_real(scores: Array, labels: Array, parts: Named) -> Array:
    """Rows that only fill up a fixed size have a score of 0 or a class of -1, or lie past the
    count. TFLite leaves those as an earlier image had them."""
    are_real: Array = (scores > 0) & (labels > -0.5)
    if "count" in parts and parts["count"].size:
        are_real[max(round(float(parts["count"].flat[0])), 0) :] = False
    return are_real


def _distinct_roles(roles: list[Role]) -> list[Role]:
    if "boxes" not in roles or len(set(roles)) < len(roles):
        raise ValueError("roles must name boxes, and nothing twice")
    return roles


class Boxes(BoxRows):
    """Boxes, scores, labels and masks in one output or several, or SSD's score for each class."""

    name = "boxes"

    class Options(ClassScoreOptions):
        roles: (
            Annotated[list[Annotated[Role, ANY_CASE]], AfterValidator(_distinct_roles)] | None
        ) = None
        """What each output is, where its shape and its values do not tell."""

    options: Options
    _roles: Sequence[Role] = ()
    _by_class: ScoreForm | None = None  # if each box has a score for each class
    _first_class = 0  # the first column of those scores that is not the background

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        for roles in self._role_orders(len(files.sizes)):
            columns = 6
            if "scores" in roles:
                columns = 4
            elif "labels" in roles:
                columns = 5
            for dtype, values in files.counts(files.sizes[roles.index("boxes")]):
                boxes = Spec(dtype, (values // columns, columns))
                specs = [self._specs(role, roles, boxes) for role in roles]
                is_usual = "count" in roles or boxes.shape[0] in _USUAL_COUNTS
                for layout in product(*specs):
                    yield Guess(layout, is_usual)

    def _role_orders(self, outputs: int) -> list[Sequence[str]]:
        given = self.options.roles
        if given:
            return [given] if len(given) == outputs else []
        return [order for roles in _ROLES.get(outputs, ()) for order in permutations(roles)]

    def _specs(self, role: str, roles: Sequence[str], boxes: Spec) -> list[Spec]:
        """What the output with this role may be, beside these boxes."""
        count = boxes.shape[0]
        classes = self.expected.classes
        if role == "boxes":
            return [boxes]
        if role == "scores" and "labels" in roles:
            return [Spec(boxes.dtype, (count,))]
        if role == "scores":
            widths = (classes, classes + 1, _COCO_IDS)
            return [Spec(boxes.dtype, (count, width)) for width in widths]
        if role == "masks":
            shapes = [(count, planes, _MASK_SIDE, _MASK_SIDE) for planes in (1, classes)]
            return [Spec(boxes.dtype, shape) for shape in shapes]
        shape = (count,) if role == "labels" else (1,)
        dtypes = ["int64", "int32", boxes.dtype]  # TensorFlow and QNN write whole numbers as floats
        if role == "labels" and "count" not in roles:
            dtypes.append("uint8")
        return [Spec(dtype, shape) for dtype in dtypes]

    def integers(self, spec: Spec, frame: Frame) -> Integers:
        """A list of bytes is taken for classes. Were it codes, the boxes would be codes too."""
        is_list = spec.dtype == "uint8" and len(spec.shape) == 1 and spec.shape[0] > 6  # no box
        return "values" if is_list else super().integers(spec, frame)

    def channel_axis(self, shape: Shape, frame: Frame) -> int | None:
        columns = (4, 5, 6, self.expected.classes, self.expected.classes + 1, _COCO_IDS)
        # A list of a few boxes would look turned, so it is left as it is.
        return 1 if len(shape) == 2 and shape[0] > 6 and shape[1] in columns else None

    def soundness(self, values: Array) -> float | None:
        """Whether nearly all the filled rows are boxes, or else probabilities that add up to 1."""
        rows = values[(values > 0).any(axis=1)].astype(np.float64)
        if not len(rows):
            return 0
        are_sound = abs(rows.sum(axis=1) - 1) < 0.05
        if rows.shape[1] >= 4 and are_sound.mean() < _NEARLY_ALL:
            corners = as_corners(rows[:, :4], self.options.box_format or "xyxy")
            are_sound = (corners[:, 2:] > corners[:, :2]).all(axis=1)
        return float(are_sound.mean() >= _NEARLY_ALL)

    def expects(self, frame: Frame) -> str:
        return f"{super().expects(frame)} (`roles` says which output is which)"

    def settle(self, survey: Survey) -> None:
        surveyed = list(survey.samples())
        filled = [outputs for outputs, _ in surveyed if all(a.size for a in outputs.values())]
        everything = [outputs for outputs, _ in surveyed]
        if not surveyed:
            return
        self._roles = self.options.roles or guess_roles(filled or everything)
        samples = []
        for outputs, frame in surveyed:
            with suppress(BadResultError):  # the run lists it
                samples.append((self._by_role(outputs, frame), frame))
        if not samples:
            return
        self.record(roles=list(self._roles))
        if len(self._roles) > 1 and not self.options.roles:
            self.assume(f"the outputs hold {', '.join(self._roles)}. If not, set `roles`")
        if any(_has_class_scores(parts) for parts, _ in samples):
            self._settle_class_scores([unbatched(parts["scores"], 2) for parts, _ in samples])
        else:
            self._settle_rows(samples)
        self._settle_box_form(samples)
        super().settle(survey)

    def _settle_rows(self, samples: Sequence[tuple[Named, Frame]]) -> None:
        tables = [np.atleast_2d(unbatched(parts["boxes"], 2)) for parts, _ in samples]
        self._is_class_first = are_class_first(tables)
        if self._is_class_first:
            self.assume("each row is a class, a score and a box, as in PaddleDetection")
        lengths = zip(map(len, tables), (frame for _, frame in samples), strict=True)
        if all(_is_every_cell(rows, frame) for rows, frame in lengths):
            self.set_thresholds(_BEFORE_NMS)
            if self.options.nms_iou is None:
                self.assume("there is a box for every cell, so they get NMS (`nms_iou`)")

    def _settle_class_scores(self, tables: Sequence[Array]) -> None:
        tables = [table for table in tables if table.ndim == 2 and table.size]
        self._by_class = form = settle_score_form(self, self.options, tables, None)
        first_column = [form.probabilities(table)[:, 0].mean() for table in tables]
        # Some sigmoid models have a background too, and it is then most boxes' class.
        has_background = form.activation == "softmax" or 2 * sum(first_column) > len(tables)
        self._first_class = int(has_background and all(table.shape[1] > 1 for table in tables))
        self.set_thresholds(_SSD)

    def _settle_box_form(self, samples: Sequence[tuple[Named, Frame]]) -> None:
        values = [np.zeros(0)]
        for parts, frame in samples:
            if self._by_class:
                values.append(parts["boxes"].ravel())
                continue
            with suppress(BadResultError):
                boxes, scores, labels = self._columns(parts, frame)
                values.append(boxes[_are_real(scores, labels, parts)].ravel())
        sizes = abs(np.concatenate(values))
        if sizes.any() and np.quantile(sizes[sizes > 0], 0.9) <= _MAX_FRACTION:
            self._units = "fractions"
        # TensorFlow puts y first. TensorRT's NMS, which also counts its boxes, does so in integers.
        first, _ = samples[0]
        has_float_count = "count" in first and first["count"].dtype.kind == "f"
        if has_float_count and self._units == "fractions":
            self._format = "yxyx"
        may_be_original = self._units == "pixels" and not self.options.box_units
        if may_be_original and are_in_original(self._confident_corners(samples)):
            self._units = "original"
        box_format, box_units = self.box_form(self._format, self._units)
        if not (self.options.box_format and self.options.box_units):
            units = f"{box_units} of the tensor"
            if box_units == "original":
                units = "pixels of the original image"
            self.assume(
                f"boxes are {box_format}, in {units}. If not, set `box_format` or `box_units`"
            )

    def _confident_corners(
        self, samples: Sequence[tuple[Named, Frame]]
    ) -> Iterator[tuple[Array, Frame]]:
        for parts, frame in samples:
            with suppress(BadResultError):
                found = self._detections(parts, frame)
                yield found.corners[found.scores > _CONFIDENT], frame

    def _by_role(self, outputs: Named, frame: Frame) -> Named:
        if not len(self._roles) == len(set(self._roles)) == len(outputs):
            raise self.misfit(outputs, frame)
        return dict(zip(self._roles, outputs.values(), strict=True))

    def parts(self, outputs: Named, frame: Frame) -> Named:
        parts = self._by_role(outputs, frame)
        if self._by_class:
            boxes, by_class = self._class_scores(self._by_class, parts, frame)
            corners = self.corners(boxes, frame, self._format, self._units)
            return {"boxes": corners, "scores": by_class}
        boxes, scores, labels = self._columns(parts, frame)
        are_real = _are_real(scores, labels, parts)
        corners = self.corners(boxes, frame, self._format, self._units)
        return {
            "boxes": np.where(are_real[:, None], corners, 0),
            "scores": np.where(are_real, scores, 0),
            "labels": np.where(are_real, labels, 0),
        }

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        return self._detections(self._by_role(outputs, frame), frame)

    def _detections(self, parts: Named, frame: Frame) -> Detections:
        if not self._by_class:
            return self.from_roles(parts, frame)
        boxes, by_class = self._class_scores(self._by_class, parts, frame)
        labels, rows = self.candidates(by_class, multi_label=self.options.multi_label is not False)
        corners = self.corners(boxes[rows], frame, self._format, self._units)
        first = self._first_class
        return Detections(corners, by_class[labels, rows], labels + first, len(by_class) + first)

    def _class_scores(self, form: ScoreForm, parts: Named, frame: Frame) -> tuple[Array, Array]:
        """The boxes, and their probabilities as classes x boxes, without the background."""
        boxes = unbatched(parts["boxes"], 2)
        scores = unbatched(parts["scores"], 2)
        if (
            scores.ndim != 2
            or boxes.shape != (len(scores), 4)
            or scores.shape[1] <= self._first_class
        ):
            raise self.misfit(parts, frame)
        return boxes, form.probabilities(scores).T[self._first_class :]


def _is_every_cell(rows: int, frame: Frame) -> bool:
    """Whether it is a YOLO's whole table, with each box's best class."""
    is_long = rows > _MAX_AFTER_NMS
    return any(is_one_for_each_cell(rows, frame, anchors) for anchors in (1, 3)) and is_long


def _has_class_scores(parts: Named) -> bool:
    """Whether they are SSD's: boxes alone, and no labels beside the scores."""
    return parts.keys() == {"boxes", "scores"} and parts["boxes"].shape[-1:] == (4,)
