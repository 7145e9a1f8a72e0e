"""Models that decode their own boxes, such as mmdet's, Detectron2's and SSD, and users' heads."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from tensormill.fields import ANY_CASE
from tensormill.scoring.heads.base import (
    Guess,
    RawFiles,
    are_shares,
    is_whole,
    numbers,
    softmax,
    unbatched,
)
from tensormill.scoring.heads.detector import Detections, Detector, MultiLabel, Thresholds
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named, Spec

Role = Annotated[Literal["boxes", "scores", "labels", "masks", "count"], ANY_CASE]
_SSD = Thresholds(confidence=0.01, nms_iou=0.45, max_boxes=200)
_USUAL_COUNTS = (100, 300, 1000, 8732)
_COCO_IDS = 91
_MASK_SIDE = 28
_MIN_MASK_SIDE = 14
_ROLES: dict[int, list[tuple[str, ...]]] = {  # by the number of outputs
    1: [("boxes",)],
    2: [("boxes", "labels"), ("boxes", "scores")],
    3: [("boxes", "scores", "labels"), ("boxes", "labels", "masks")],
    4: [("boxes", "scores", "labels", "masks")],
}


class BoxRows(Detector):
    """Rows of a box, a score and a class. It also takes what a user's function returns."""

    name = "rows"
    is_ragged = True
    may_repeat = True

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
        return self.filtered(self.from_roles(parts, frame))

    def from_roles(self, parts: Named, frame: Frame) -> Detections:
        """A row of `boxes` goes on with a score and a class, unless other parts give those."""
        rows = np.atleast_2d(unbatched(parts["boxes"], 2))
        if not rows.size:
            corners = self.corners(np.zeros((0, 4)), frame, "xyxy", "pixels")
            return Detections(corners, np.zeros(0), np.zeros(0, int))
        if rows.ndim != 2 or rows.shape[1] < 4:
            raise self.misfit(parts, frame)
        scores, labels = self._scores_and_labels(rows, parts, frame)
        # Rows that only fill up a fixed size have a score of 0, or a class of -1.
        is_real = (scores > self.thresholds.confidence) & (labels >= 0)
        if "count" in parts:
            is_real[int(parts["count"].flat[0]) :] = False
        kept = np.flatnonzero(is_real)
        labels = labels[kept].astype(np.int64)
        masks = self._masks(parts, len(rows), kept, labels, frame) if "masks" in parts else None
        corners = self.corners(rows[kept, :4], frame, "xyxy", "pixels")
        return Detections(corners, scores[kept], labels, masks=masks)

    def _scores_and_labels(self, rows: Array, parts: Named, frame: Frame) -> tuple[Array, Array]:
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
        if spare_columns or not len(scores) == len(labels) == len(rows) or not is_whole(labels):
            raise self.misfit(parts, frame)
        return scores, labels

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


def _distinct_roles(roles: list[str]) -> list[str]:
    if "boxes" not in roles or len(set(roles)) < len(roles):
        raise ValueError("roles must name boxes, and nothing twice")
    return roles


class Boxes(BoxRows):
    """Boxes, scores, labels and masks in one output or several, or SSD's score for each class."""

    name = "boxes"

    class Options(Detector.Options):
        roles: Annotated[list[Role], AfterValidator(_distinct_roles)] | None = None
        """What each output is, where its shape and type do not tell."""
        multi_label: MultiLabel = None

    options: Options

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
                for layout in product(*specs):
                    yield Guess(layout, is_usual=boxes.shape[0] in _USUAL_COUNTS)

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
            return [Spec(boxes.dtype, (count, columns)) for columns in (classes + 1, _COCO_IDS)]
        if role == "masks":
            shapes = [(count, planes, _MASK_SIDE, _MASK_SIDE) for planes in (1, classes)]
            return [Spec(boxes.dtype, shape) for shape in shapes]
        shape = (count,) if role == "labels" else ()
        return [Spec(dtype, shape) for dtype in ("int64", "int32")]

    def expects(self, frame: Frame) -> str:
        return f"{super().expects(frame)} (`roles` says which output is which)"

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        roles: Sequence[str] = self.options.roles or _guessed_roles(outputs)
        if len(roles) != len(outputs) or len(set(roles)) != len(roles) or "boxes" not in roles:
            raise self.misfit(outputs, frame)
        self.record(roles=roles)
        parts = dict(zip(roles, outputs.values(), strict=True))
        rows = np.atleast_2d(unbatched(parts["boxes"], 2))
        has_only_scores = "scores" in parts and "labels" not in parts
        if has_only_scores and rows.size and parts["scores"].size > len(rows):
            return self._by_class(parts, frame)
        return self.from_roles(parts, frame)

    def _by_class(self, parts: Named, frame: Frame) -> Detections:
        """SSD's form, in which class 0 is the background."""
        rows = unbatched(parts["boxes"], 2)
        scores = unbatched(parts["scores"], 2).astype(np.float32)
        if scores.ndim != 2 or rows.shape != (len(scores), 4):
            raise self.misfit(parts, frame)
        self.set_thresholds(_SSD)
        if not are_shares(scores):
            scores = softmax(scores)
        by_class = scores.T[1:]
        labels, boxes = self.candidates(by_class, multi_label=self.options.multi_label is not False)
        corners = self.corners(rows[boxes], frame, "xyxy", "fractions")
        return Detections(corners, by_class[labels, boxes], labels + 1, len(by_class) + 1)


def _guessed_roles(outputs: Named) -> list[str]:
    """By shape and type. Two outputs that get one role are refused."""
    arrays = list(outputs.values())
    tables = [
        array
        for array in arrays
        if array.ndim > 1 and 4 <= array.shape[-1] <= 6 and array.dtype.kind == "f"
    ]
    boxes = max(tables, key=lambda table: (-table.shape[-1], table.size), default=None)
    has_scores = boxes is not None and boxes.shape[-1] > 4
    roles = []
    for array in arrays:
        if array is boxes:
            roles.append("boxes")
        elif array.ndim > 2 and min(array.shape[-2:]) >= _MIN_MASK_SIDE and len(arrays) > 2:
            roles.append("masks")
        elif array.dtype.kind != "f" or has_scores:
            roles.append("labels")
        else:
            roles.append("scores")
    return roles
