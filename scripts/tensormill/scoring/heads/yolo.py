"""The YOLO family: one decoded table, or the raw maps of each level."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array, Frame
from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import Guess, sigmoid, softmax, unbatched
from tensormill.scoring.heads.detector import Detections, Detector, Thresholds
from tensormill.scoring.runners.outputs import Named, Spec

Shape = tuple[int, ...]
_STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_COCO_CLASSES = 80
_BINS = 16  # of YOLOv8's distances
_V5_ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


class _Yolo(Detector):
    name: ClassVar[str]
    box_values: ClassVar[int]  # before the classes, in the decoded table
    anchors_in_a_cell: ClassVar[int] = 1

    @abstractmethod
    def _level_shapes(self, channels: int, grid: Size) -> Iterator[tuple[int, list[Shape]]]:
        """The ways to lay out a level with that many channels in all, each with its classes."""

    @abstractmethod
    def _level(self, maps: list[Array], stride: int, place: int) -> Array | None:
        """The level as columns of the decoded table, from its channels x height x width."""

    def _table_shape(self, values: int, boxes: int) -> Shape:
        return boxes, values

    def _decoded(self, table: Array, frame: Frame) -> Array:
        return table

    def layouts(self, sizes: Sequence[int], frame: Frame) -> Iterator[Guess]:
        usual = (self.expected.classes, _COCO_CLASSES)
        for dtype, count in self.counts(sum(sizes)):
            for strides in _STRIDES:
                grids = [_grid(frame, stride) for stride in strides]
                cells = sum(map(math.prod, grids))
                values = count // (boxes := cells * self.anchors_in_a_cell)
                if (classes := values - self.box_values) > 0:
                    yield Guess((Spec(dtype, self._table_shape(values, boxes)),), classes in usual)
                ways = (self._level_shapes(count // cells, grid) for grid in grids)
                for way in (one for one in zip(*ways, strict=True) if one[0][0] > 0):
                    levels = [shapes for _, shapes in way]
                    for order in (levels, levels[::-1], list(zip(*levels, strict=True))):
                        layout = tuple(Spec(dtype, shape) for one in order for shape in one)
                        yield Guess(layout, way[0][0] in usual)

    def expects(self, frame: Frame) -> str:
        return f"{self.name}'s outputs for a tensor of {frame.size[0]}x{frame.size[1]}"

    def decode(self, outputs: Named, frame: Frame) -> Detections:
        table = self._table(outputs, frame) if all(one.size for one in outputs.values()) else None
        if table is None or len(table) <= self.box_values:
            raise self.misfit(outputs, frame)
        if self.box_values == 5:  # with objectness, which rules most boxes out
            table = table[:, table[4] > self.settings.use("confidence", self.usual.confidence)]
            scores = table[5:] * table[4]
        else:
            scores = table[4:]
        labels, boxes = self.candidates(scores)
        corners = self.corners(table[:4, boxes].T, frame, "cxcywh", "pixels")
        return self.suppressed(Detections(corners, scores[labels, boxes], labels, len(scores)))

    def _table(self, outputs: Named, frame: Frame) -> Array | None:
        """Values x boxes. Some exports give the levels too, after the table."""
        arrays = [unbatched(one, 2).astype(np.float32, copy=False) for one in outputs.values()]
        if (first := arrays[0]).ndim == 2 and (len(arrays) == 1 or arrays[1].ndim == 4):
            wanted = self.expected.classes + self.box_values
            values = wanted if wanted in first.shape else min(first.shape)
            return self._decoded(first if len(first) == values else first.T, frame)
        levels = defaultdict(list)
        for one in outputs.values():
            if not (found := self._as_map(unbatched(one, 3).astype(np.float32), frame)):
                return None
            levels[found[0]].append(found[1])
        self._level_count = len(levels)
        parts = [self._level(levels[one], one, place) for place, one in enumerate(sorted(levels))]
        known = [part for part in parts if part is not None]
        is_whole = len(known) == len(parts) and len(set(map(len, known))) == 1
        return np.concatenate(known, axis=1) if is_whole else None

    def _as_map(self, values: Array, frame: Frame) -> tuple[int, Array] | None:
        """Its stride, and it with channels first."""
        strides = {_grid(frame, stride): stride for stride in (128, 64, 32, 16, 8, 4)}
        if values.ndim == 4:  # anchors x height x width x values
            readings = [np.moveaxis(values, 3, 1).reshape(-1, *values.shape[1:3])]
        else:
            readings = [values, np.moveaxis(values, -1, 0)] if values.ndim == 3 else []
            readings = readings if self.expected.channels_first else readings[::-1]
        found = ((strides.get((one.shape[1], one.shape[2])), one) for one in readings)
        return next(((stride, one) for stride, one in found if stride), None)


class YoloV5(_Yolo):
    """And YOLOv7, whose raw levels need its own `anchors`."""

    name, box_values, anchors_in_a_cell = "YOLOv5", 5, 3
    usual = Thresholds(0.001, 0.6, 300, True)

    def _level_shapes(self, channels: int, grid: Size) -> Iterator[tuple[int, list[Shape]]]:
        yield channels // 3 - 5, [(channels, *grid)]
        yield channels // 3 - 5, [(3, *grid, channels // 3)]

    def _level(self, maps: list[Array], stride: int, place: int) -> Array | None:
        anchors = self.settings.use("anchors", _V5_ANCHORS)
        if len(anchors) != self._level_count:
            raise UserError(
                f"the outputs have {self._level_count} levels. Give `anchors` for each."
            )
        sides = np.reshape(anchors[place], (-1, 2)).T[:, :, None]
        if len(maps) != 1 or len(maps[0]) % sides.shape[1] or len(maps[0]) < 6 * sides.shape[1]:
            return None
        cells = _cells(maps[0].shape[1:])
        values = maps[0].reshape(sides.shape[1], -1, cells.shape[1]).transpose(1, 0, 2)
        values = values if _are_shares(values[4]) else sigmoid(values)
        values[:2] = (2 * values[:2] - 0.5 + cells[:, None]) * stride
        values[2:4] = (2 * values[2:4]) ** 2 * sides
        return values.reshape(len(values), -1)


class YoloV8(_Yolo):
    """And YOLO11. A level is one map, or boxes and classes apart, and then maybe their sum."""

    name, box_values = "YOLOv8", 4
    usual = Thresholds(0.001, 0.7, 300, True)

    def _table_shape(self, values: int, boxes: int) -> Shape:
        return values, boxes

    def _level_shapes(self, channels: int, grid: Size) -> Iterator[tuple[int, list[Shape]]]:
        classes = channels - 4 * _BINS
        yield classes, [(channels, *grid)]
        yield classes, [(4 * _BINS, *grid), (classes, *grid)]
        yield classes - 1, [(4 * _BINS, *grid), (classes - 1, *grid), (1, *grid)]

    def _level(self, maps: list[Array], stride: int, place: int) -> Array | None:
        maps = sorted(maps[:2], key=lambda one: len(one) != 4 * _BINS)
        cells = _cells(maps[0].shape[1:]) + 0.5
        bins, scores = np.split(np.concatenate(maps).reshape(-1, cells.shape[1]), [4 * _BINS])
        if not len(scores):
            return None
        distances = np.arange(_BINS, dtype=np.float32) @ softmax(bins.reshape(4, _BINS, -1), 1)
        before, after = distances[:2], distances[2:]
        boxes = np.concatenate([cells + (after - before) / 2, before + after]) * stride
        return np.concatenate([boxes, scores if _are_shares(scores) else sigmoid(scores)])


class YoloX(_Yolo):
    name, box_values = "YOLOX", 5
    usual = Thresholds(0.001, 0.65, 1000, False)

    def _level_shapes(self, channels: int, grid: Size) -> Iterator[tuple[int, list[Shape]]]:
        yield channels - 5, [(channels, *grid)]
        yield channels - 5, [(4, *grid), (1, *grid), (channels - 5, *grid)]
        yield channels - 5, [(channels - 5, *grid), (4, *grid), (1, *grid)]  # as in mmdet

    def _level(self, maps: list[Array], stride: int, place: int) -> Array | None:
        if len(maps) == 3 and (len(maps[0]), len(maps[1])) != (4, 1):
            maps = [*maps[1:], maps[0]]
        cells = _cells(maps[0].shape[1:])
        values = np.concatenate(maps).reshape(-1, cells.shape[1])
        if len(values) <= 5:
            return None
        values[4:] = values[4:] if _are_shares(values[4:]) else sigmoid(values[4:])
        return _placed(values, cells, stride)

    def _decoded(self, table: Array, frame: Frame) -> Array:
        """Its own ONNX export leaves the boxes as offsets from their cells, which lie near 0."""
        if self.settings["box_units"] or table[0].mean() > frame.size[1] / 4:
            return table
        for strides in _STRIDES:
            cells = [_cells(_grid(frame, stride)) for stride in strides]
            each = np.repeat(strides, [one.shape[1] for one in cells])
            if len(each) == table.shape[1]:
                return _placed(table.copy(), np.concatenate(cells, axis=1), each)
        return table


def _placed(values: Array, cells: Array, stride: int | Array) -> Array:
    values[:2] = (values[:2] + cells) * stride
    values[2:4] = np.exp(np.minimum(values[2:4], 20)) * stride
    return values


def _grid(frame: Frame, stride: int) -> Size:
    return -(-frame.size[0] // stride), -(-frame.size[1] // stride)


def _cells(grid: Shape) -> Array:
    """The x and the y of each cell, row by row."""
    return np.indices(grid, np.float32)[::-1].reshape(2, -1)


def _are_shares(values: Array) -> bool:
    """Whether the model has applied the sigmoid itself. Of logits, most are negative."""
    return bool(values.min() >= 0 and values.max() <= 1)
