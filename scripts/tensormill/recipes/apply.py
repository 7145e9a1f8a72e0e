"""Taking one image file through its recipes."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.pictures.decode import Decoded, Traits, decode
from tensormill.pictures.limits import UnusableImageError
from tensormill.pictures.pixels import Box, Pixels, as_array, size_of
from tensormill.pictures.plain_jpeg import PlainJpeg
from tensormill.recipes.geometry import Placement
from tensormill.recipes.route import Route, Router
from tensormill.recipes.steps import Decode, Recipe, Size, find

_CHANNELS = {"rgb": slice(3), "bgr": slice(2, None, -1)}


class Prepared(NamedTuple):
    tensor: NDArray[Any]
    size: Size  # of the tensor
    decoded: Traits
    decoded_size: Size
    placement: Placement


class Method(Router):
    """A whole recipe, made ready for many images."""

    def __init__(self, recipe: Recipe, max_pixels: int) -> None:
        super().__init__(recipe, max_pixels)
        self.decode = step = find(recipe, Decode)[0]
        # Of a part that was decoded alone; None if this recipe's pixels cannot come from one.
        self.channels = _CHANNELS.get(step.color) if step.library == "pillow" else None

    def prepared(self, made: Pixels, route: Route, traits: Traits, size: Size) -> Prepared:
        array = as_array(made)
        tensor = np.ascontiguousarray(array.transpose(2, 0, 1) if self.order == "chw" else array)
        return Prepared(tensor, route.size, traits, size, route.placement)


def apply(recipe: Recipe, file: BinaryIO, max_pixels: int) -> Prepared:
    method = Method(recipe, max_pixels)
    return Picture(file.read(), [method], max_pixels).through(method)


class Picture:
    """One file, decoded once for all those of `methods` that decode alike."""

    def __init__(self, data: bytes, methods: Sequence[Method], max_pixels: int) -> None:
        self._data, self._max_pixels = data, max_pixels
        self._whole: dict[Decode, tuple[Pixels, Decoded]] = {}
        self._parts: dict[Method, tuple[PlainJpeg, Route, NDArray[np.uint8]]] = {}
        with suppress(UnusableImageError):  # the long way will meet it again, and say why
            self._decode_part([method for method in methods if method.channels])

    def through(self, method: Method) -> Prepared:
        if method.channels and (part := self._parts.get(method)):
            jpeg, route, words = part
            made = route.follow_words(words, method.channels)
            return method.prepared(made, route, jpeg.traits, jpeg.size)
        if (step := method.decode) not in self._whole:
            self._whole[step] = decode_step(step, self._data, self._max_pixels)
        pixels, decoded = self._whole[step]
        route = method.route(size := size_of(pixels))
        return method.prepared(route.follow(pixels), route, decoded, size)

    def _decode_part(self, methods: Sequence[Method]) -> None:
        if not methods or not (jpeg := PlainJpeg.of(self._data, self._max_pixels)):
            return
        if "exif" in jpeg.traits.notes:  # those that rotate it need all of it
            methods = [method for method in methods if not method.decode.exif]
        routes = [method.route(jpeg.size) for method in methods]
        if not routes:
            return
        box = reduce(Box.joined, [route.needed for route in routes])
        if (words := jpeg.decode(box)) is not None:
            for method, route in zip(methods, routes, strict=True):
                self._parts[method] = jpeg, route, route.needed.of(words, box)


def decode_step(step: Decode, data: bytes, max_pixels: int) -> tuple[Pixels, Decoded]:
    file = io.BytesIO(data)
    if step.library == "pillow":
        decoded = decode(file, max_pixels, "L" if step.color == "grey" else "RGB", step.exif)
        return as_array(decoded.image)[..., ::-1] if step.color == "bgr" else decoded.image, decoded
    from tensormill.recipes import opencv

    # OpenCV fills the missing part of a damaged image with grey, so Pillow vouches for it first.
    decoded = decode(file, max_pixels, exif=step.exif, draft=True)
    pixels = opencv.decode(data, step)
    # It also passes over the EXIF data of some formats, WebP among them.
    if "rotated" in decoded.notes and decoded.format != "JPEG":
        unrotated = opencv.decode(data, replace(step, exif=False))
        if np.array_equal(pixels, unrotated):
            decoded.notes[decoded.notes.index("rotated")] = "exif"
    return pixels, decoded
