"""DETR: a class and a box for each query, with no threshold, suppression or clipping."""

from collections.abc import Iterator, Sequence

import numpy as np

from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Guess, Head, softmax, unbatched
from tensormill.scoring.heads.detector import Detections, as_corners
from tensormill.scoring.runners.outputs import Named, Spec

_USUAL_QUERIES = (100, 300, 900)


class Detr(Head):
    takes_several = True

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        for dtype, count in self.counts(min(sizes)):
            if len(sizes) == 2 and (queries := count // 4):
                layout = tuple(Spec(dtype, (queries, 4 * size // min(sizes))) for size in sizes)
                yield Guess(layout, queries in _USUAL_QUERIES)

    def expects(self, frame: Frame) -> str:
        return "DETR's two outputs: queries x classes, and queries x 4"

    def decode(self, outputs: Named, frame: Frame) -> Detections:
        arrays = [unbatched(one, 2).astype(np.float32) for one in outputs.values()]
        if len(arrays) != 2 or any(one.ndim != 2 or len(one) != len(arrays[0]) for one in arrays):
            raise self.misfit(outputs, frame)
        logits, boxes = arrays if arrays[1].shape[1] == 4 else arrays[::-1]
        if boxes.shape[1] != 4 or logits.shape[1] < 2:
            raise self.misfit(outputs, frame)
        shares = softmax(logits)[:, :-1]  # the last class is "no object"
        corners = as_corners(boxes, self.settings.use("box_format", "cxcywh")).astype(np.float64)
        if self.settings.use("box_units", "fractions") == "fractions":  # of the unpadded image
            left, top, right, bottom = frame.visible()
            corners = corners * ([right - left, bottom - top] * 2) + [left, top] * 2
        scores = shares.max(axis=1)
        kept = np.argsort(-scores, kind="stable")[: self.settings.use("max_boxes", len(scores))]
        kept = kept[scores[kept] > self.settings.use("confidence", 0.0)]
        return Detections(corners[kept], scores[kept], shares.argmax(axis=1)[kept], shares.shape[1])
