"""Each YOLO family's thresholds and raw maps."""

from collections.abc import Iterator
from typing import Annotated, ClassVar

from pydantic import AfterValidator, FiniteFloat

from tensormill.core.errors import UserError
from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import Guess, RawFiles, sigmoid, softmax
from tensormill.scoring.heads.detector import Thresholds
from tensormill.scoring.heads.yolo_base import Block, LevelForm, Yolo, take
from tensormill.scoring.heads.yolo_maps import STRIDES, Channels, Level, cells_of, grid_of
from tensormill.scoring.heads.yolo_values import are_offsets
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Spec

_MAX_ROWS = 300  # that YOLOv7's own NMS leaves
_BINS = 16  # of YOLOv8's distances
_BOX_WIDTHS = (4, 4 * _BINS, 4 * (_BINS + 1))  # YOLOv6's larger models have one bin more
_V5_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]
_V7_ANCHORS = [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]
_FOUR_LEVEL_ANCHORS = [
    [19, 27, 44, 40, 38, 94],
    [96, 68, 86, 152, 180, 137],
    [140, 301, 303, 264, 238, 542],
    [436, 615, 739, 380, 925, 792],
]


def _in_pairs(sides: list[float]) -> list[float]:
    if not sides or len(sides) % 2:
        raise ValueError("expected a width and a height for each anchor")
    return sides


class YoloV5(Yolo):
    name = "yolov5"
    title = "YOLOv5"
    anchors_in_a_cell = 3
    usual = Thresholds(confidence=0.001, nms_iou=0.6, max_boxes=300)
    usual_anchors: ClassVar[list[list[int]]] = _V5_ANCHORS
    other_anchors: ClassVar[str] = "Training may have fitted others"

    class Options(Yolo.Options):
        anchors: list[Annotated[list[FiniteFloat], AfterValidator(_in_pairs)]] | None = None
        """For raw maps: widths and heights for each level, the finest first."""

    options: Options

    def level_forms(self, channels: int, grid: Size) -> Iterator[LevelForm]:
        values = channels // 3
        yield LevelForm(values - 5, [(channels, *grid)])
        yield LevelForm(values - 5, [(3, *grid, values)])

    def _anchors(self, levels: list[Level], index: int) -> Array:
        """That level's, as rows of a width and a height."""
        usual = _FOUR_LEVEL_ANCHORS if len(levels) == 4 else self.usual_anchors
        anchors = usual if self.options.anchors is None else self.options.anchors
        if len(anchors) != len(levels):
            raise UserError(f"the outputs have {len(levels)} levels. Give `anchors` for each.")
        self.record(anchors=anchors)
        if self.options.anchors is None:
            self.assume(f"{self.title}'s anchors, {anchors}. {self.other_anchors} (`anchors`)")
        return np.array(anchors[index], np.float32).reshape(-1, 2)

    def level_block(self, levels: list[Level], index: int, coefficients: int) -> Block | None:
        count = len(self._anchors(levels, index))
        maps = list(levels[index].maps)
        weights = take(maps, count * coefficients, last=True) if len(maps) > 1 else None
        if len(maps) != 1 or maps[0].width % count:
            return None
        whole = _by_value(maps[0], count)
        apart = _by_value(weights, count).values if weights else None
        return Block(whole.part(0, 4), whole.part(5), whole.part(4, 5), apart, levels[index])

    def level_boxes(self, block: Block, levels: list[Level], index: int) -> Array:
        sides = self._anchors(levels, index).T[:, :, None]
        cells = cells_of(levels[index].grid)
        values = block.boxes.values.reshape(4, -1, cells.shape[1])
        if block.boxes.output in self.logits:
            values = sigmoid(values)
        centres = (2 * values[:2] - 0.5 + cells[:, None]) * levels[index].stride
        return np.concatenate([centres, (2 * values[2:]) ** 2 * sides]).reshape(4, -1)


def _by_value(channels: Channels, anchors: int) -> Channels:
    """From each anchor's channels in turn, to a column for each anchor and cell."""
    values = channels.values.reshape(anchors, channels.width // anchors, -1).transpose(1, 0, 2)
    return Channels(channels.output, values.reshape(len(values), -1))


class YoloV7(YoloV5):
    name = "yolov7"
    title = "YOLOv7"
    usual = Thresholds(confidence=0.001, nms_iou=0.65, max_boxes=300)
    usual_anchors = _V7_ANCHORS
    other_anchors = "YOLOv7-tiny has YOLOv5's, and training may have fitted others"
    is_ragged = True  # with its own NMS

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        yield from super().layouts(files, frame)
        for dtype, count in files.counts(sum(files.sizes)):
            if count <= 7 * _MAX_ROWS:
                yield Guess((Spec(dtype, (count // 7, 7)),))

    def with_objectness(self, scores: Array, objectness: Array) -> Array:
        """With one class, YOLOv7 never trains that class's score."""
        return objectness[None] if len(scores) == 1 else super().with_objectness(scores, objectness)


class YoloV8(Yolo):
    """And all that Ultralytics has made since. A box is its distances from a cell's centre."""

    name = "yolov8"
    title = "YOLOv8"
    has_objectness = False
    usual = Thresholds(confidence=0.001, nms_iou=0.7, max_boxes=300)
    _box_channels = slice(0, 4 * _BINS)  # where a level is one map

    def level_forms(self, channels: int, grid: Size) -> Iterator[LevelForm]:
        for width in _BOX_WIDTHS:
            classes = channels - width
            distances = (width, *grid)
            yield LevelForm(classes, [(channels, *grid)])
            yield LevelForm(classes, [distances, (classes, *grid)])
            yield LevelForm(classes - 1, [distances, (classes - 1, *grid), (1, *grid)])

    def settle_levels(self, levels: Iterator[tuple[list[Level], int]]) -> None:
        """One map of 84 channels is 64 bins and 20 classes, or 4 distances and 80 classes."""
        means = []
        for (finest, *_), coefficients in levels:
            maps = list(finest.maps)
            is_apart = len(maps) > 1 and take(maps, coefficients, last=True)
            if len(maps) == 1:
                end = maps[0].width - (0 if is_apart else coefficients)
                means.append(maps[0].values[:end].mean(axis=1))
        if not means or len(means[0]) <= 4:
            return
        mean = np.mean([row for row in means if len(row) == len(means[0])], axis=0)
        # Distances are positive, and scores mostly near 0 or far below it. Bins are alike for
        # all four sides, so no four of them stand above the rest.
        if mean[-4:].min() > mean[:-4].max():
            self._box_channels = slice(len(mean) - 4, len(mean))
        elif len(mean) <= 4 * _BINS or mean[:4].min() > mean[4 : 4 * _BINS].max():
            self._box_channels = slice(0, 4)

    def level_block(self, levels: list[Level], index: int, coefficients: int) -> Block | None:
        level = levels[index]
        maps = list(level.maps)
        weights = take(maps, coefficients, last=True) if len(maps) > 1 else None
        if weights and len(maps) == 1 and maps[0].width in _BOX_WIDTHS:  # they were the classes
            return None
        apart = weights.values if weights else None
        if len(maps) == 1:
            start, stop = self._box_channels.start, self._box_channels.stop
            scores = maps[0].part(0, start) if start else maps[0].part(stop)
            return Block(maps[0].part(start, stop), scores, None, apart, level)
        classes = self.model_classes or self.expected.classes
        widths = [part.width for part in maps if part.width in _BOX_WIDTHS]
        if not widths:
            return None
        boxes = take(maps, min(widths, key=lambda width: width == classes))
        # What is left may be the sum of the scores, as Rockchip adds it, or a pose's points.
        scores = take(maps, classes) or next((part for part in maps if part.width > 1), maps[0])
        return Block(boxes, scores, None, apart, level) if boxes else None

    def level_boxes(self, block: Block, levels: list[Level], index: int) -> Array:
        cells = cells_of(levels[index].grid) + 0.5
        distances = block.boxes.values
        if len(distances) > 4:
            bins = softmax(distances.reshape(4, -1, cells.shape[1]), 1)
            distances = np.arange(bins.shape[1], dtype=np.float32) @ bins
        before, after = distances[:2], distances[2:]
        boxes: Array = np.concatenate([cells + (after - before) / 2, before + after])
        return boxes * np.float32(levels[index].stride)


class YoloV6(YoloV8):
    """Its table has an objectness, which is always 1."""

    name = "yolov6"
    title = "YOLOv6"
    has_objectness = True
    usual = Thresholds(confidence=0.03, nms_iou=0.65, max_boxes=300)


class YoloX(Yolo):
    name = "yolox"
    title = "YOLOX"
    is_multi_label = False
    usual = Thresholds(confidence=0.001, nms_iou=0.65, max_boxes=1000)
    _has_offsets = False

    def level_forms(self, channels: int, grid: Size) -> Iterator[LevelForm]:
        classes = channels - 5
        yield LevelForm(classes, [(channels, *grid)])
        yield LevelForm(classes, [(4, *grid), (1, *grid), (classes, *grid)])
        yield LevelForm(classes, [(classes, *grid), (4, *grid), (1, *grid)])  # as in mmdet

    def settle_levels(self, levels: Iterator[tuple[list[Level], int]]) -> None:
        """YOLOv6's nine maps have the same shapes, with the scores' sum for the objectness."""
        are_sums = []
        for sample_levels, _ in levels:
            for level in sample_levels:
                widths = [part.width for part in level.maps]
                if len(widths) == 3 and widths[0] == 4 and widths[1] > widths[2] == 1:
                    _, scores, last = level.maps
                    total = scores.values.sum(axis=0).clip(0, 1)
                    if total.any():
                        are_sums.append(np.abs(total - last.values).mean() < 0.2 * total.mean())
        if 2 * sum(are_sums) > len(are_sums):
            raise UserError(
                "the head yolox does not fit these maps: each level's last is the sum of its "
                "scores, and no objectness. They are YOLOv6's, so set `head: yolov6`."
            )

    def level_block(self, levels: list[Level], index: int, coefficients: int) -> Block | None:
        level = levels[index]
        maps = list(level.maps)
        if len(maps) == 1:
            return Block(maps[0].part(0, 4), maps[0].part(5), maps[0].part(4, 5), None, level)
        if maps[1].width == 4:  # the classes come first
            maps = maps[1:] + maps[:1]
        boxes, objectness = take(maps, 4), take(maps, 1)
        if not boxes or not objectness or len(maps) != 1:
            return None
        return Block(boxes, maps[0], objectness, None, level)

    def level_boxes(self, block: Block, levels: list[Level], index: int) -> Array:
        return _placed(block.boxes.values, cells_of(levels[index].grid), levels[index].stride)

    def settle_table_boxes(self, boxes: Array) -> bool:
        """Its own ONNX export leaves the boxes as offsets from their cells, which lie near 0."""
        self._has_offsets = are_offsets(boxes) and not self.options.box_units
        if self._has_offsets:
            self.assume("the boxes are offsets from their cells (`box_units`, if they are decoded)")
        return self._has_offsets

    def table_boxes(self, boxes: Array, frame: Frame) -> Array:
        if not self._has_offsets:
            return boxes
        for strides in STRIDES:
            cells = [cells_of(grid_of(frame, stride)) for stride in strides]
            stride_of_boxes = np.repeat(strides, [level.shape[1] for level in cells])
            if len(stride_of_boxes) == boxes.shape[1]:
                return _placed(boxes, np.concatenate(cells, axis=1), stride_of_boxes)
        raise self.misfit({"boxes": boxes.T}, frame)


def _placed(offsets: Array, cells: Array, stride: int | Array) -> Array:
    boxes: Array = np.concatenate([offsets[:2] + cells, np.exp(np.minimum(offsets[2:], 20))])
    return (boxes * stride).astype(np.float32, copy=False)


YOLO_HEADS = (YoloV5, YoloV6, YoloV7, YoloV8, YoloX)
