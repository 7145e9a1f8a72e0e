"""Taking one image file through its recipes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache, reduce
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.image_io.decode import Traits
from tensormill.image_io.limits import UnusableImageError
from tensormill.image_io.partial_jpeg import SequentialJpeg
from tensormill.image_io.pixels import Box, Pixels, Rgbx, as_array, size_of
from tensormill.recipes import nv12
from tensormill.recipes.lookup import LookupTable
from tensormill.recipes.resample import PillowResize
from tensormill.recipes.steps import Crop, Decode, Layout, Recipe, Size, Step, Windows, find, uses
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
        if isinstance(first := self.operations[0], PillowResize):
            return self.apply(first.apply_rgbx(part)[..., channels], 1)
        return self.apply(part[..., channels])


class Pipeline:
    """Steps made ready for many images. What does not depend on their size is worked out once."""

    def __init__(self, steps: Recipe, max_pixels: int) -> None:
        self.order: Order = next((step.order for step in find(steps, Layout)), "chw")
        self.windows = find(steps, Windows)
        self._steps, self._max_pixels = steps, max_pixels
        self._fused: list[Step | LookupTable] = []
        # The env that has TensorFlow cannot compile kernels.
        with_kernels = not uses(steps, "tensorflow")
        for on_values, run in groupby(steps, lambda step: isinstance(step, ValueStep)):
            group = tuple(run)
            self._fused += [LookupTable(group, self.order, with_kernels)] if on_values else group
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
            area = np.s_[top : top + step.size[0], left : left + step.size[1]]
            tensor = whole.tensor[(..., *area) if self.order == "chw" else area]
            placement = whole.placement.moved(-top, -left)
            yield whole._replace(tensor=tensor, size=step.size, placement=placement)

    def _for_size(self, size: Size) -> Transform:
        needed, placement = Box(0, 0, *size), Placement(0, 0, *size)
        operations: list[Operation] = []
        for step in self._fused:
            if isinstance(step, LookupTable):
                operations.append(step)
                continue
            old, (size, placement) = size, step.geometry(size, placement, self._max_pixels)
            last = operations[-1] if operations else None
            if type(step) is Crop and isinstance(last, PillowResize) and last.crop.size == last.new:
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
        self._data, self._max_pixels = data, max_pixels
        self._whole: dict[Decode, tuple[Pixels, Traits]] = {}
        self._jpeg: SequentialJpeg | None = None
        self._transforms: dict[Pipeline, Transform] = {}  # of those that need only a part
        with suppress(UnusableImageError):  # decoding it whole will meet it again, and say why
            self._plan_part([one for one in pipelines if one.rgbx_channels])

    def through(self, pipeline: Pipeline) -> Prepared:
        if self._jpeg and pipeline.rgbx_channels and pipeline in self._parts:
            jpeg, transform, part = self._jpeg, self._transforms[pipeline], self._parts[pipeline]
            size, traits = jpeg.size, jpeg.traits
            made = transform.apply_rgbx(part, pipeline.rgbx_channels)
        else:
            if (step := pipeline.decode) not in self._whole:
                self._whole[step] = step.read(self._data, self._max_pixels)
            pixels, traits = self._whole[step]
            transform = pipeline.for_size(size := size_of(pixels))
            made = transform.apply(pixels)
        array = as_array(made).transpose(2, 0, 1) if pipeline.order == "chw" else as_array(made)
        if pipeline.order == "nv12":
            array = nv12.from_rgb(array[..., ::-1] if pipeline.decode.color == "bgr" else array)
        tensor = np.ascontiguousarray(array)
        return Prepared(tensor, transform.size, traits, size, transform.placement)

    def _plan_part(self, pipelines: Sequence[Pipeline]) -> None:
        if not pipelines or not (jpeg := SequentialJpeg.of(self._data, self._max_pixels)):
            return
        if "exif" in jpeg.traits.notes:  # those that rotate it need all of it
            pipelines = [one for one in pipelines if not one.decode.exif]
        self._transforms = {one: one.for_size(jpeg.size) for one in pipelines}
        self._jpeg = jpeg

    @cached_property
    def _parts(self) -> dict[Pipeline, Rgbx]:
        needed = {pipeline: one.needed for pipeline, one in self._transforms.items()}
        if self._jpeg and needed:
            box = reduce(Box.union, needed.values())
            if (part := self._jpeg.decode(box)) is not None:
                return {pipeline: one.of(part, box) for pipeline, one in needed.items()}
        return {}


def apply(recipe: Recipe, file: BinaryIO, max_pixels: int) -> Prepared:
    pipeline = Pipeline(recipe, max_pixels)
    return Picture(file.read(), [pipeline], max_pixels).through(pipeline)
