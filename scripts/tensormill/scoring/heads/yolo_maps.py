"""Sorting a YOLO's outputs by their shapes: a table or raw maps, and maybe mask prototypes."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tensormill.recipes.steps import Size
from tensormill.scoring.heads.base import unbatched
from tensormill.scoring.lazy import Array, Frame, np
from tensormill.scoring.outputs import Named

STRIDES = ((8, 16, 32), (8, 16, 32, 64))
_RARE_STRIDES = (4, 8, 16, 32)
_PROTOTYPE_STRIDE = 4


class Channels(NamedTuple):
    """Some or all of one output."""

    output: str
    values: Array  # channels x boxes

    @property
    def width(self) -> int:
        return len(self.values)

    def part(self, start: int | None, stop: int | None = None) -> "Channels":
        return Channels(self.output, self.values[start:stop])


class Level(NamedTuple):
    maps: list[Channels]
    stride: int
    grid: Size


class Sorted(NamedTuple):
    """It has either tables or levels."""

    tables: Named  # with two axes each, in the order in which they came
    levels: list[Level]  # the finest first
    prototypes: Array | None  # channels x height x width


def grid_of(frame: Frame, stride: int) -> Size:
    height, width = frame.size
    return math.ceil(height / stride), math.ceil(width / stride)


def strides_by_grid(frame: Frame) -> dict[tuple[int, ...], int]:
    return {grid_of(frame, stride): stride for stride in (128, 64, 32, 16, 8, 4, 2)}


def cell_count(frame: Frame, strides: tuple[int, ...]) -> int:
    return sum(math.prod(grid_of(frame, stride)) for stride in strides)


def is_one_for_each_cell(boxes: int, frame: Frame, anchors: int) -> bool:
    every_pyramid = (*STRIDES, _RARE_STRIDES)
    return any(boxes == anchors * cell_count(frame, strides) for strides in every_pyramid)


def cells_of(grid: Size) -> Array:
    """The x and the y of each cell, row by row."""
    return np.indices(grid, np.float32)[::-1].reshape(2, -1)


def sorted_outputs(outputs: Named, frame: Frame) -> Sorted | None:
    """None if a shape is no YOLO's."""
    strides = strides_by_grid(frame)
    tables = {}
    maps = {}
    by_anchor = {}
    for name, values in outputs.items():
        values = unbatched(values, 3).astype(np.float32, copy=False)
        if values.ndim == 3 and len(values) == 1 and values.shape[1:] not in strides:
            values = values[0]
        if values.ndim == 2:
            tables[name] = values
        elif values.ndim == 3 and values.size:
            maps[name] = values
        elif values.ndim == 4 and values.size:  # anchors x height x width x values
            by_anchor[name] = np.moveaxis(values, 3, 1).reshape(-1, *values.shape[1:3])
        else:
            return None
    if any(planes.shape[1:] not in strides for planes in maps.values()):
        maps = {name: np.moveaxis(planes, -1, 0) for name, planes in maps.items()}
    if any(planes.shape[1:] not in strides for planes in maps.values()):
        return None
    if tables:
        return Sorted(tables, [], next(iter(maps.values()), None)) if len(maps) < 2 else None

    maps = by_anchor | maps  # beside a table, they only repeat what it was made from
    if not maps or any(planes.shape[1:] not in strides for planes in maps.values()):
        return None
    by_grid: dict[Size, list[Channels]] = defaultdict(list)
    for name, planes in maps.items():
        channels, height, width = planes.shape
        by_grid[height, width].append(Channels(name, planes.reshape(channels, -1)))
    levels = [Level(by_grid[grid], strides[grid], grid) for grid in sorted(by_grid, reverse=True)]
    return _without_prototypes(levels)


def _without_prototypes(levels: list[Level]) -> Sorted:
    """They are the one fine map that has no match in the coarsest level."""
    finest, coarsest = levels[0], levels[-1]
    unmatched = Counter(channels.width for channels in finest.maps)
    if len(finest.maps) >= len(coarsest.maps):
        unmatched -= Counter(channels.width for channels in coarsest.maps)
    if finest.stride > _PROTOTYPE_STRIDE or unmatched.total() != 1:
        return Sorted({}, levels, None)
    prototypes = [channels for channels in finest.maps if channels.width in unmatched][-1]
    others = [channels for channels in finest.maps if channels is not prototypes]
    levels = [finest._replace(maps=others), *levels[1:]] if others else levels[1:]
    return Sorted({}, levels, prototypes.values.reshape(-1, *finest.grid))
