"""Detections that a device has finished itself, in the image's own pixels, as COCO lists them."""

import json
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from tensormill.fields import ANY_CASE
from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import Expected, Guess, RawFiles
from tensormill.scoring.heads.detector import Detections, Detector, as_corners
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import BadResultError, Named
from tensormill.scoring.survey import Survey

Mask = dict[str, Any]  # run-length encoded


class CocoResults(Detector):
    """Its outputs come from runners/results_file.py. By default no result is changed or dropped."""

    name = "coco_results"
    clips = False
    is_ragged = True
    may_repeat = True

    class Options(Detector.Options):
        image_ids: Annotated[Literal["truth", "names"], ANY_CASE] | None = None
        """Whether a results file's `image_id` is the truth's id or the image's file name."""

    options: Options

    def __init__(self, options: Options, expected: Expected) -> None:
        super().__init__(options, expected)
        if options.confidence is None:  # pycocotools ranks a score of 0 too
            self.thresholds = self.thresholds._replace(confidence=-math.inf)
            self.record(confidence=None)

    def settle(self, survey: Survey) -> None:
        """The format leaves nothing in doubt."""

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        return iter(())

    def expects(self, frame: Frame) -> str:
        return "COCO's results, which are one .json file"

    def parts(self, outputs: Named, frame: Frame) -> Named:
        """None: two runs' lists of detections do not pair up row by row."""
        return {}

    def decode(self, outputs: Named, frame: Frame) -> Detections:
        return self.filtered(self.detect(outputs, frame))  # its masks are finished already

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        from hotcoco import mask as rle

        if not {"score", "category_id"} <= outputs.keys():
            raise self.misfit(outputs, frame)
        masks = None
        if "segmentation" in outputs:
            outlines = json.loads(outputs["segmentation"].tobytes())
            masks = np.array([_encoded(outline, frame.source_size) for outline in outlines], object)
        if "bbox" in outputs:
            corners = self._corners(outputs["bbox"], frame.source_size)
        else:
            assert masks is not None
            boxes = np.array([rle.toBbox(mask) for mask in masks], np.float64).reshape(-1, 4)
            corners = _as_corners(boxes, "xywh")
        if self.clip:
            height, width = frame.source_size
            corners = corners.clip(0, (width, height, width, height))
        return Detections(corners, outputs["score"], outputs["category_id"], masks=masks)

    def _corners(self, boxes: Array, size: Size) -> Array:
        box_format, box_units = self.box_form("xywh", "pixels")
        height, width = size
        corners = _as_corners(boxes, box_format)
        return corners * (width, height, width, height) if box_units == "fractions" else corners


def as_written(found: Detections) -> tuple[Array, Array, Array, list[Mask] | None]:
    """The boxes as x, y, width and height again, with the scores, the classes and the masks."""
    starts, ends = found.corners[:, :2], found.corners[:, 2:]
    sides = np.maximum(ends - starts, 0).round(10)  # which undoes the error of the sum
    masks = found.masks.tolist() if isinstance(found.masks, np.ndarray) else None
    return np.hstack([starts, sides]), found.scores, found.labels.astype(np.int32), masks


def _as_corners(boxes: Array, box_format: str) -> Array:
    """In float64, as pycocotools reads them. Every format is a linear map of the corners."""
    corners: Array = boxes @ as_corners(np.eye(4), box_format)
    return corners


def _encoded(outline: Any, size: Size) -> Mask:
    """From any of COCO's forms: polygons, a list of run lengths, or those packed as text."""
    from hotcoco import mask as rle

    height, width = size
    try:
        if isinstance(outline, list):
            blank = {"size": [height, width], "counts": [height * width]}
            outline = rle.merge(rle.frPyObjects(outline, height, width)) if outline else blank
        if list(outline["size"]) != [height, width]:
            sides = "x".join(map(str, reversed(outline["size"])))
            raise BadResultError(f"a mask of {sides}, for an image of {width}x{height}")
        if isinstance(outline["counts"], list):
            outline = rle.frPyObjects(outline, height, width)
        rle.area(outline)  # it checks the run lengths
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise BadResultError(f"a `segmentation` that is not COCO's ({error!s:.80})") from None
    counts = outline["counts"]
    return {"size": [height, width], "counts": counts if type(counts) is str else counts.decode()}
