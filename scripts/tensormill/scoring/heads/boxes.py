"""Models that decode their own boxes: mmdet's, Detectron2's and SSD's."""

import math
from collections.abc import Iterator, Sequence
from itertools import permutations, product
from typing import Any

import numpy as np

from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Guess, is_whole, numbers, softmax, unbatched
from tensormill.scoring.heads.detector import Detections, Detector, Thresholds
from tensormill.scoring.runners.outputs import BadResultError, Named, Spec

_USUAL_COUNTS = (100, 300, 1000, 8732)
_MASK_SIDE = 28
_ROLES: dict[int, list[tuple[str, ...]]] = {  # by the number of outputs
    1: [("boxes",)],
    2: [("boxes", "labels"), ("boxes", "scores")],
    3: [("boxes", "scores", "labels"), ("boxes", "labels", "masks")],
    4: [("boxes", "scores", "labels", "masks")],
}


class Boxes(Detector):
    """A row of `boxes` goes on with a score and a class, unless other outputs give those."""

    is_ragged = True
    usual = Thresholds(0.01, 0.45, 200, True)  # SSD's, for a score for each class

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        usual = (order for one in _ROLES.get(len(sizes), ()) for order in permutations(one))
        orders = [self.settings["roles"]] if self.settings["roles"] else usual
        for roles in (one for one in orders if len(one) == len(sizes)):
            columns = 4 if "scores" in roles else 5 if "labels" in roles else 6
            for dtype, count in self.counts(sizes[roles.index("boxes")]):
                specs = [
                    self._specs(role, roles, Spec(dtype, (count // columns, columns)), size)
                    for role, size in zip(roles, sizes, strict=True)
                ]
                yield from (
                    Guess(one, count // columns in _USUAL_COUNTS) for one in product(*specs)
                )

    def _specs(self, role: str, roles: Sequence[str], boxes: Spec, size: int) -> list[Spec]:
        (count, _), dtype, classes = boxes.shape, boxes.dtype, self.expected.classes
        if role == "boxes":
            return [boxes]
        if role == "scores":
            shapes = [(count,)] if "labels" in roles else [(count, classes + 1), (count, 91)]
            return [Spec(dtype, shape) for shape in shapes]
        if role == "masks":
            return [Spec(dtype, (count, one, _MASK_SIDE, _MASK_SIDE)) for one in (1, classes)]
        shape = (count,) if role == "labels" else ()
        return [Spec(one, shape) for one in ("int64", "int32")]

    def expects(self, frame: Frame) -> str:
        return "boxes with their scores and classes (`roles` says which output is which)"

    def decode(self, outputs: Named, frame: Frame) -> Detections:
        roles = self.settings.use("roles", None) or _roles(outputs)
        if len(roles) != len(outputs) or len(set(roles)) != len(roles) or "boxes" not in roles:
            raise self.misfit(outputs, frame)
        self.settings.used["roles"] = roles
        return self._detections(dict(zip(roles, outputs.values(), strict=True)), frame)

    def from_python(self, value: Any, frame: Frame) -> Detections:
        if not isinstance(value, dict):
            return self._detections({"boxes": numbers(value)}, frame)
        if not {"boxes", "scores", "labels"} <= value.keys():
            raise BadResultError("the head must return `boxes`, `scores` and `labels`")
        return self._detections({role: numbers(one) for role, one in value.items()}, frame)

    def _detections(self, parts: Named, frame: Frame) -> Detections:
        rows = np.atleast_2d(unbatched(parts["boxes"], 2))
        if not rows.size:
            return Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
        if rows.ndim != 2 or rows.shape[1] < 4:
            raise self.misfit(parts, frame)
        if "labels" not in parts and "scores" in parts and parts["scores"].size > len(rows):
            return self._by_class(parts, frame)
        rest = list(rows.T[4:])
        columns = [
            parts[role].ravel() if role in parts else rest.pop(0) if rest else np.zeros(0)
            for role in ("scores", "labels")
        ]
        scores, labels = columns
        if rest or any(len(one) != len(rows) for one in columns) or not is_whole(labels):
            raise self.misfit(parts, frame)
        # Rows that only fill up a fixed size have a score of 0, or a class of -1.
        is_real = (scores > self.settings.use("confidence", 0.0)) & (labels >= 0)
        if "count" in parts:
            is_real[int(parts["count"].flat[0]) :] = False
        kept = np.flatnonzero(is_real)
        kept = kept[np.argsort(-scores[kept].astype("f8"), kind="stable")]
        kept = kept[: self.settings.use("max_boxes", None)]
        labels, masks = labels[kept].astype(np.int64), parts.get("masks")
        if masks is not None:
            if masks.ndim < 3 or masks.size % (len(rows) * math.prod(masks.shape[-2:]) or 1):
                raise self.misfit(parts, frame)
            masks = masks.reshape(len(rows), -1, *masks.shape[-2:])
            if masks.shape[1] > 1 and (labels >= masks.shape[1]).any():
                raise self.misfit(parts, frame)
            masks = masks[kept, labels if masks.shape[1] > 1 else 0]
        corners = self.corners(rows[kept, :4], frame, "xyxy", "pixels")
        return Detections(corners, scores[kept], labels, None, masks)

    def _by_class(self, parts: Named, frame: Frame) -> Detections:
        """SSD's form, in which class 0 is the background."""
        rows, scores = (unbatched(parts[role], 2) for role in ("boxes", "scores"))
        if scores.ndim != 2 or len(scores) != len(rows) or rows.shape[1] != 4:
            raise self.misfit(parts, frame)
        scores = scores.astype(np.float32)
        shares = (scores if scores.min() >= 0 and scores.max() <= 1 else softmax(scores)).T[1:]
        labels, boxes = self.candidates(shares)
        corners = self.corners(rows[boxes], frame, "xyxy", "fractions")
        return self.suppressed(
            Detections(corners, shares[labels, boxes], labels + 1, len(shares) + 1)
        )


def _roles(outputs: Named) -> list[str]:
    """By shape and type. Two outputs that get one role are refused."""
    arrays = list(outputs.values())
    tables = [one for one in arrays if one.ndim > 1 and 4 <= one.shape[-1] <= 6]
    tables = [one for one in tables if one.dtype.kind == "f"]
    boxes = max(tables, key=lambda one: (-one.shape[-1], one.size), default=None)
    has_scores = boxes is not None and boxes.shape[-1] > 4
    roles = []
    for one in arrays:
        if one is boxes:
            roles.append("boxes")
        elif one.ndim > 2 and one.shape[-1] >= 14 and one.shape[-2] >= 14 and len(arrays) > 2:
            roles.append("masks")
        else:
            roles.append("labels" if one.dtype.kind != "f" or has_scores else "scores")
    return roles
