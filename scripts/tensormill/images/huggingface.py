"""From an image file to its tensors, by a Hugging Face model's own image processor."""

import io
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from tensormill.exports.kind import Converted, Converter, Target
from tensormill.image_io.decode import Decoded, decode, read_image
from tensormill.image_io.limits import UnusableImageError
from tensormill.images.convert import converted
from tensormill.recipes import probing, processors
from tensormill.recipes.apply import Prepared
from tensormill.recipes.steps.state import Placement, Size

_MAX_ASPECT = 200  # a processor that keeps the proportions would enlarge such an image enormously


class ProcessorConverter(Converter):
    def __init__(self, targets: Sequence[Target]) -> None:
        self._max_pixels = targets[0].max_pixels
        self._recipes = {target.name: target.steps["huggingface"] for target in targets}
        self._processors = {
            target.name: processors.image_processor(Path(target.path), self._recipes[target.name])
            for target in targets
        }
        self._placement = lru_cache(4096)(self._measured)

    def read(self, file: BinaryIO) -> bytes:
        return read_image(file, self._max_pixels)

    def decode(self, source: str, data: bytes, targets: Sequence[str]) -> Decoded:
        return decode(io.BytesIO(data), self._max_pixels)

    def convert(self, sample: Decoded, target: str) -> Converted:
        recipe = self._recipes[target]
        size = (sample.image.height, sample.image.width)
        if max(size) > _MAX_ASPECT * min(size):
            raise UnusableImageError(f"one side is over {_MAX_ASPECT} times the other")
        try:
            tensors = processors.chosen(self._processors[target](sample.image), recipe)
        except (ValueError, RuntimeError) as error:
            raise UnusableImageError(f"the processor refuses it ({error!s:.200})") from None
        if not recipe["picture"]:
            return Converted(tensors, notes=sample.notes)
        pixels = tensors["pixel_values"]
        placement = self._placement(target, size, pixels.shape[1:])
        made = Prepared(pixels, pixels.shape[1:], sample, size, placement)
        return replace(converted(made), tensors=tensors)

    def _measured(self, target: str, size: Size, tensor: Size) -> Placement:
        facts = self._recipes[target]["picture"]
        return probing.placement(self._processors[target], size, tensor, facts)
