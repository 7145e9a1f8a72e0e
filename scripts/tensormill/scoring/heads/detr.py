"""DETR: a class and a box for each query, by default with no threshold, NMS or clipping."""

from collections.abc import Iterator

from tensormill.scoring.heads.base import Guess, RawFiles, softmax, unbatched
from tensormill.scoring.heads.detector import Detections, Detector, Thresholds, as_corners
from tensormill.scoring.lazy import Frame, np
from tensormill.scoring.outputs import Named, Spec

_USUAL_QUERIES = (100, 300, 900)
_COCO_IDS = 91


class Detr(Detector):
    name = "detr"
    clips = False

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        box_bytes = min(files.sizes)
        for dtype, count in files.counts(box_bytes):
            queries = count // 4
            if len(files.sizes) == 2 and queries:
                layout = tuple(
                    Spec(dtype, (queries, 4 * size // box_bytes)) for size in files.sizes
                )
                yield Guess(layout, is_usual=queries in _USUAL_QUERIES)

    def expects(self, frame: Frame) -> str:
        return "DETR's two outputs: queries x classes, and queries x 4"

    def counts_from_zero(self, classes: int | None) -> bool:
        return classes != _COCO_IDS

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        arrays = [unbatched(values, 2).astype(np.float32) for values in outputs.values()]
        if [array.ndim for array in arrays] != [2, 2]:
            raise self.misfit(outputs, frame)
        logits, boxes = arrays
        if boxes.shape[1] != 4:
            logits, boxes = boxes, logits
        if boxes.shape != (len(logits), 4) or logits.shape[1] < 2:
            raise self.misfit(outputs, frame)
        self.set_thresholds(Thresholds(max_boxes=len(boxes)))
        shares = softmax(logits)[:, :-1]  # the last class is "no object"
        box_format, box_units = self.box_form("cxcywh", "fractions")
        corners = as_corners(boxes, box_format).astype(np.float64)
        if box_units == "fractions":  # of the unpadded image
            left, top, right, bottom = frame.visible()
            width, height = right - left, bottom - top
            corners = corners * [width, height, width, height] + [left, top, left, top]
        return Detections(corners, shares.max(axis=1), shares.argmax(axis=1), shares.shape[1])
