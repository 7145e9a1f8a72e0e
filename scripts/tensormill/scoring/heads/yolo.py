"""The YOLO family: one decoded table, or the raw maps of each level."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, ClassVar, NamedTuple

from pydantic import AfterValidator, FiniteFloat

from tensormill.core.errors import UserError
from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import Guess, RawFiles, are_shares, sigmoid, softmax, unbatched
from tensormill.scoring.heads.detector import Detections, Detector, MultiLabel, Thresholds
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named, Spec

Shape = tuple[int, ...]
_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_COCO_CLASSES = 80
_BINS = 16  # of YOLOv8's distances
_V5_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


class _LevelForm(NamedTuple):
    """One way to lay out a level."""

    classes: int
    shapes: list[Shape]


class _Level(NamedTuple):
    maps: list[Array]  # each is channels x height x width
    stride: int
    number: int  # from 0, the finest first
    total: int  # of the model's levels


class _Yolo(Detector):
    lists_classes = True
    title: ClassVar[str]
    box_values: ClassVar[int]  # before the classes, in the decoded table
    anchors_in_a_cell: ClassVar[int] = 1
    is_multi_label: ClassVar[bool] = True

    class Options(Detector.Options):
        multi_label: MultiLabel = None

    options: Options

    @abstractmethod
    def _level_forms(self, channels: int, grid: Size) -> Iterator[_LevelForm]:
        """For a level with that many channels in all."""

    @abstractmethod
    def _columns(self, level: _Level) -> Array | None:
        """The level as columns of the decoded table. None if it is no level of this model."""

    def _table_shape(self, values: int, boxes: int) -> Shape:
        return boxes, values

    def _decoded(self, table: Array, frame: Frame) -> Array:
        return table

    def layouts(self, files: RawFiles, frame: Frame) -> Iterator[Guess]:
        usual = (self.expected.classes, _COCO_CLASSES)
        for dtype, count in files.counts(sum(files.sizes)):
            for strides in _STRIDES:
                grids = [_grid(frame, stride) for stride in strides]
                for classes, shapes in self._forms(count, grids):
                    if classes > 0:
                        layout = tuple(Spec(dtype, shape) for shape in shapes)
                        yield Guess(layout, is_usual=classes in usual)

    def _forms(self, count: int, grids: list[Size]) -> Iterator[tuple[int, list[Shape]]]:
        """The classes and the outputs' shapes, for each way to hold `count` values."""
        cells = sum(map(math.prod, grids))
        boxes = cells * self.anchors_in_a_cell
        values = count // boxes
        yield values - self.box_values, [self._table_shape(values, boxes)]
        forms_by_level = [self._level_forms(count // cells, grid) for grid in grids]
        for forms in zip(*forms_by_level, strict=True):
            finest_first = [form.shapes for form in forms]
            by_branch = [list(shapes) for shapes in zip(*finest_first, strict=True)]
            for groups in (finest_first, finest_first[::-1], by_branch):
                yield forms[0].classes, [shape for group in groups for shape in group]

    def expects(self, frame: Frame) -> str:
        height, width = frame.size
        return f"{self.title}'s outputs for a tensor of {height}x{width}"

    def detect(self, outputs: Named, frame: Frame) -> Detections:
        has_values = all(values.size for values in outputs.values())
        table = self._table(outputs, frame) if has_values else None
        if table is None or len(table) <= self.box_values:
            raise self.misfit(outputs, frame)
        if self.box_values == 5:  # with objectness, which rules most boxes out
            table = table[:, table[4] > self.thresholds.confidence]
            scores = table[5:] * table[4]
        else:
            scores = table[4:]
        given = self.options.multi_label
        labels, boxes = self.candidates(scores, self.is_multi_label if given is None else given)
        corners = self.corners(table[:4, boxes].T, frame, "cxcywh", "pixels")
        return Detections(corners, scores[labels, boxes], labels, len(scores))

    def _table(self, outputs: Named, frame: Frame) -> Array | None:
        """Values x boxes. Some exports give the levels too, after the table."""
        first, *others = (unbatched(values, 2) for values in outputs.values())
        if first.ndim != 2 or (others and others[0].ndim != 4):
            return self._table_of_levels(outputs, frame)
        first = first.astype(np.float32, copy=False)
        values = self.expected.classes + self.box_values
        if values not in first.shape:
            values = min(first.shape)
        return self._decoded(first if len(first) == values else first.T, frame)

    def _table_of_levels(self, outputs: Named, frame: Frame) -> Array | None:
        maps_by_stride = defaultdict(list)
        for values in outputs.values():
            found = self._as_map(unbatched(values, 3).astype(np.float32), frame)
            if found is None:
                return None
            stride, planes = found
            maps_by_stride[stride].append(planes)
        parts = []
        for number, stride in enumerate(sorted(maps_by_stride)):
            level = _Level(maps_by_stride[stride], stride, number, len(maps_by_stride))
            columns = self._columns(level)
            if columns is None:
                return None
            parts.append(columns)
        return np.concatenate(parts, axis=1) if len(set(map(len, parts))) == 1 else None

    def _as_map(self, values: Array, frame: Frame) -> tuple[int, Array] | None:
        """Its stride, and it with channels first."""
        readings = []
        if values.ndim == 4:  # anchors x height x width x values
            readings = [np.moveaxis(values, 3, 1).reshape(-1, *values.shape[1:3])]
        elif values.ndim == 3:
            readings = [values, np.moveaxis(values, -1, 0)]
            if not self.expected.channels_first:
                readings.reverse()
        strides = {_grid(frame, stride): stride for stride in (128, 64, 32, 16, 8, 4)}
        for planes in readings:
            _, height, width = planes.shape
            if (height, width) in strides:
                return strides[height, width], planes
        return None


def _in_pairs(sides: list[float]) -> list[float]:
    if not sides or len(sides) % 2:
        raise ValueError("expected a width and a height for each anchor")
    return sides


class YoloV5(_Yolo):
    """And YOLOv7, whose raw levels need its own `anchors`."""

    name = "yolov5"
    title = "YOLOv5"
    box_values = 5
    anchors_in_a_cell = 3
    usual = Thresholds(confidence=0.001, nms_iou=0.6, max_boxes=300)

    class Options(_Yolo.Options):
        anchors: list[Annotated[list[FiniteFloat], AfterValidator(_in_pairs)]] | None = None
        """For raw maps: widths and heights for each level, the finest first."""

    options: Options

    def _level_forms(self, channels: int, grid: Size) -> Iterator[_LevelForm]:
        values = channels // 3
        yield _LevelForm(values - 5, [(channels, *grid)])
        yield _LevelForm(values - 5, [(3, *grid, values)])

    def _columns(self, level: _Level) -> Array | None:
        anchors = _V5_ANCHORS if self.options.anchors is None else self.options.anchors
        self.record(anchors=anchors)
        if len(anchors) != level.total:
            raise UserError(f"the outputs have {level.total} levels. Give `anchors` for each.")
        sides = np.reshape(anchors[level.number], (-1, 2)).T[:, :, None]
        anchor_count = sides.shape[1]
        planes = level.maps[0]
        if len(level.maps) != 1 or len(planes) % anchor_count or len(planes) < 6 * anchor_count:
            return None
        cells = _cells(planes.shape[1:])
        values = planes.reshape(anchor_count, -1, cells.shape[1]).transpose(1, 0, 2)
        if not are_shares(values[4]):
            values = sigmoid(values)
        values[:2] = (2 * values[:2] - 0.5 + cells[:, None]) * level.stride
        values[2:4] = (2 * values[2:4]) ** 2 * sides
        return values.reshape(len(values), -1)


class YoloV8(_Yolo):
    """And YOLO11. A level is one map, or boxes and classes apart, and then maybe their sum."""

    name = "yolov8"
    title = "YOLOv8"
    box_values = 4
    usual = Thresholds(confidence=0.001, nms_iou=0.7, max_boxes=300)

    def _table_shape(self, values: int, boxes: int) -> Shape:
        return values, boxes

    def _level_forms(self, channels: int, grid: Size) -> Iterator[_LevelForm]:
        classes = channels - 4 * _BINS
        distances = (4 * _BINS, *grid)
        yield _LevelForm(classes, [(channels, *grid)])
        yield _LevelForm(classes, [distances, (classes, *grid)])
        yield _LevelForm(classes - 1, [distances, (classes - 1, *grid), (1, *grid)])

    def _columns(self, level: _Level) -> Array | None:
        maps = sorted(level.maps[:2], key=lambda planes: len(planes) != 4 * _BINS)  # boxes first
        cells = _cells(maps[0].shape[1:]) + 0.5
        bins, scores = np.split(np.concatenate(maps).reshape(-1, cells.shape[1]), [4 * _BINS])
        if not len(scores):
            return None
        distances = np.arange(_BINS, dtype=np.float32) @ softmax(bins.reshape(4, _BINS, -1), 1)
        before, after = distances[:2], distances[2:]
        boxes = np.concatenate([cells + (after - before) / 2, before + after]) * level.stride
        return np.concatenate([boxes, scores if are_shares(scores) else sigmoid(scores)])


class YoloX(_Yolo):
    name = "yolox"
    title = "YOLOX"
    box_values = 5
    is_multi_label = False
    usual = Thresholds(confidence=0.001, nms_iou=0.65, max_boxes=1000)

    def _level_forms(self, channels: int, grid: Size) -> Iterator[_LevelForm]:
        classes = channels - 5
        yield _LevelForm(classes, [(channels, *grid)])
        yield _LevelForm(classes, [(4, *grid), (1, *grid), (classes, *grid)])
        yield _LevelForm(classes, [(classes, *grid), (4, *grid), (1, *grid)])  # as in mmdet

    def _columns(self, level: _Level) -> Array | None:
        maps = level.maps
        if len(maps) == 3 and (len(maps[0]), len(maps[1])) != (4, 1):  # the classes come first
            maps = maps[1:] + maps[:1]
        cells = _cells(maps[0].shape[1:])
        values = np.concatenate(maps).reshape(-1, cells.shape[1])
        if len(values) <= 5:
            return None
        if not are_shares(values[4:]):
            values[4:] = sigmoid(values[4:])
        return _placed(values, cells, level.stride)

    def _decoded(self, table: Array, frame: Frame) -> Array:
        """Its own ONNX export leaves the boxes as offsets from their cells, which lie near 0."""
        _, width = frame.size
        if self.options.box_units or table[0].mean() > width / 4:
            return table
        for strides in _STRIDES:
            cells = [_cells(_grid(frame, stride)) for stride in strides]
            stride_of_boxes = np.repeat(strides, [level.shape[1] for level in cells])
            if len(stride_of_boxes) == table.shape[1]:
                return _placed(table.copy(), np.concatenate(cells, axis=1), stride_of_boxes)
        return table


def _placed(values: Array, cells: Array, stride: int | Array) -> Array:
    values[:2] = (values[:2] + cells) * stride
    values[2:4] = np.exp(np.minimum(values[2:4], 20)) * stride
    return values


def _grid(frame: Frame, stride: int) -> Size:
    height, width = frame.size
    return math.ceil(height / stride), math.ceil(width / stride)


def _cells(grid: Shape) -> Array:
    """The x and the y of each cell, row by row."""
    return np.indices(grid, np.float32)[::-1].reshape(2, -1)


YOLO_HEADS = (YoloV5, YoloV8, YoloX)
