"""Taking one image file through its recipes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, lru_cache, reduce
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.image_io.decode import Traits
from tensormill.image_io.limits import UnusableImageError
from tensormill.image_io.partial_jpeg import SequentialJpeg
from tensormill.image_io.pixels import Box, Pixels, Rgbx, as_array, size_of
from tensormill.native import load_kernels
from tensormill.recipes import nv12
from tensormill.recipes.resample import PillowResize
from tensormill.recipes.steps import (
    Crop,
    Decode,
    Layout,
    Mirror,
    Recipe,
    Size,
    Step,
    Windows,
    find,
    uses,
)
from tensormill.recipes.steps.base import Operation, ValueStep
from tensormill.recipes.steps.state import Order, Placement

_RGBX_CHANNELS = {"rgb": slice(3), "bgr": slice(2, None, -1)}
_SIZES_CACHED = 256  # most datasets have a few sizes that are common


class Prepared(NamedTuple):
    tensor: NDArray[Any]
    size: Size  # of the tensor
    decoded: Traits
    decoded_size: Size
    placement: Placement


class LookupTable:
    """Consecutive value steps. A byte has only 256 values, so bytes are done in advance."""

    def __init__(self, steps: Recipe, order: Order, with_kernels: bool = True) -> None:
        self._steps = steps
        self._is_planar = order == "chw"
        self._with_kernels = with_kernels
        self._tables = cache(self._make_tables)

    def __call__(self, pixels: Pixels) -> NDArray[Any]:
        """Height x width x channels. From bytes, it already lies in memory in `order`."""
        array = as_array(pixels)
        if array.dtype != np.uint8 or not (self._with_kernels and load_kernels()):
            return self._computed(array)
        height, width, channels = array.shape
        tables, tables_address = self._tables(channels)
        out = np.empty((channels, height, width) if self._is_planar else array.shape, tables.dtype)
        load_kernels()["look_up"](
            array.ctypes.data,
            *array.strides,
            *array.shape,
            tables_address,
            tables.itemsize,
            self._is_planar,
            out.ctypes.data,
        )
        return out.transpose(1, 2, 0) if self._is_planar else out

    def _make_tables(self, channels: int) -> tuple[NDArray[Any], int]:
        every_byte = np.tile(np.arange(256, dtype=np.uint8)[:, None], (1, 1, channels))
        tables = np.ascontiguousarray(self._computed(every_byte).T).reshape(channels, 256)
        return tables, tables.ctypes.data

    def _computed(self, array: NDArray[Any]) -> NDArray[Any]:
        for step in self._steps:
            if operation := step.operation(size_of(array)):
                array = operation(array)
        return array


class Transform(NamedTuple):
    """A recipe's operations for images of one size, worked out before any pixel is read."""

    operations: list[Operation]
    size: Size  # at the end
    placement: Placement
    needed: Box  # the part of the image that reaches the tensor

    def apply(self, pixels: Pixels, start: int = 0) -> Pixels:
        for operation in self.operations[start:]:
            pixels = operation(pixels)
        return pixels

    def apply_rgbx(self, part: Rgbx, channels: slice) -> Pixels:
        """From the `needed` part alone."""
        first = self.operations[0]
        if isinstance(first, PillowResize):
            return self.apply(first.apply_rgbx(part)[..., channels], start=1)
        return self.apply(part[..., channels])


class Pipeline:
    """Steps made ready for many images. What does not depend on their size is worked out once."""

    def __init__(self, steps: Recipe, max_pixels: int) -> None:
        self.order: Order = next((step.order for step in find(steps, Layout)), "chw")
        self.windows = find(steps, Windows)
        self.mirrors = bool(find(steps, Mirror))
        self._steps = steps
        self._max_pixels = max_pixels
        self._fused: list[Step | LookupTable] = []
        # The env that has TensorFlow cannot compile kernels.
        with_kernels = not uses(steps, "tensorflow")
        for on_values, run in groupby(steps, lambda step: isinstance(step, ValueStep)):
            if on_values:
                self._fused.append(LookupTable(tuple(run), self.order, with_kernels))
            else:
                self._fused.extend(run)
        self.for_size = lru_cache(_SIZES_CACHED)(self._for_size)

    @cached_property
    def decode(self) -> Decode:
        return find(self._steps, Decode)[0]

    @cached_property
    def rgbx_channels(self) -> slice | None:
        """None if this recipe's pixels cannot come from a partial decoding."""
        return _RGBX_CHANNELS.get(self.decode.color) if self.decode.library == "pillow" else None

    def cut(self, whole: Prepared) -> Iterator[Prepared]:
        """Into its windows."""
        [step] = self.windows
        for top, left in step.corners(whole.size):
            rows = slice(top, top + step.size[0])
            columns = slice(left, left + step.size[1])
            if self.order == "chw":
                tensor = whole.tensor[:, rows, columns]
            else:
                tensor = whole.tensor[rows, columns]
            placement = whole.placement.moved(-top, -left)
            yield whole._replace(tensor=tensor, size=step.size, placement=placement)

    def mirrored(self, made: Prepared) -> Prepared:
        tensor = np.flip(made.tensor, 2 if self.order == "chw" else 1)
        _, width = made.size
        left = width - made.placement.left - made.placement.width
        return made._replace(tensor=tensor.copy(), placement=made.placement._replace(left=left))

    def _for_size(self, size: Size) -> Transform:
        needed = Box(0, 0, *size)
        placement = Placement(0, 0, *size)
        operations: list[Operation] = []
        for step in self._fused:
            if isinstance(step, LookupTable):
                operations.append(step)
                continue
            old = size
            size, placement = step.geometry(old, placement, self._max_pixels)
            last = operations[-1] if operations else None
            if type(step) is Crop and isinstance(last, PillowResize) and last.crop.size == last.new:
                # A resize that is cropped at once computes only the pixels that are kept.
                operations[-1] = replace(last, crop=Box(*step.box(old)))
            elif operation := step.operation(old):
                operations.append(operation)
        if operations and isinstance(operations[0], PillowResize):
            needed = operations[0].needed
        return Transform(operations, size, placement, needed)


class Picture:
    """One file, decoded once for all those of `pipelines` that decode alike.

    Only its header is read until `through` is called.
    """

    def __init__(self, data: bytes, pipelines: Sequence[Pipeline], max_pixels: int) -> None:
        self._data = data
        self._max_pixels = max_pixels
        self._whole: dict[Decode, tuple[Pixels, Traits]] = {}
        self._jpeg: SequentialJpeg | None = None
        self._transforms: dict[Pipeline, Transform] = {}  # of those that need only a part
        with suppress(UnusableImageError):  # decoding it whole will meet it again, and say why
            self._plan_part([pipeline for pipeline in pipelines if pipeline.rgbx_channels])

    def through(self, pipeline: Pipeline) -> Prepared:
        if self._jpeg and pipeline.rgbx_channels and pipeline in self._parts:
            size, traits = self._jpeg.size, self._jpeg.traits
            transform = self._transforms[pipeline]
            made = transform.apply_rgbx(self._parts[pipeline], pipeline.rgbx_channels)
        else:
            decode = pipeline.decode
            if decode not in self._whole:
                self._whole[decode] = decode.read(self._data, self._max_pixels)
            pixels, traits = self._whole[decode]
            size = size_of(pixels)
            transform = pipeline.for_size(size)
            made = transform.apply(pixels)
        array = as_array(made)
        if pipeline.order == "chw":
            array = array.transpose(2, 0, 1)
        elif pipeline.order == "nv12":
            array = nv12.from_rgb(array[..., ::-1] if pipeline.decode.color == "bgr" else array)
        tensor = np.ascontiguousarray(array)
        return Prepared(tensor, transform.size, traits, size, transform.placement)

    def _plan_part(self, pipelines: Sequence[Pipeline]) -> None:
        jpeg = SequentialJpeg.of(self._data, self._max_pixels) if pipelines else None
        if not jpeg:
            return
        if "exif" in jpeg.traits.notes:  # those that rotate it need all of it
            pipelines = [pipeline for pipeline in pipelines if not pipeline.decode.exif]
        self._transforms = {pipeline: pipeline.for_size(jpeg.size) for pipeline in pipelines}
        self._jpeg = jpeg

    @cached_property
    def _parts(self) -> dict[Pipeline, Rgbx]:
        """The part that each pipeline needs, cut from one decoding of all those parts."""
        needed = {pipeline: transform.needed for pipeline, transform in self._transforms.items()}
        if not (self._jpeg and needed):
            return {}
        union = reduce(Box.union, needed.values())
        decoded = self._jpeg.decode(union)
        if decoded is None:
            return {}
        return {pipeline: box.of(decoded, union) for pipeline, box in needed.items()}


def apply(recipe: Recipe, file: BinaryIO, max_pixels: int) -> Prepared:
    pipeline = Pipeline(recipe, max_pixels)
    return Picture(file.read(), [pipeline], max_pixels).through(pipeline)
