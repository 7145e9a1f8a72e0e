"""Taking one image file through its recipes."""

import io
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tensormill.pictures.decode import Decoded, Traits, decode
from tensormill.pictures.limits import UnusableImageError
from tensormill.pictures.pixels import Box, Pixels, as_array, size_of
from tensormill.pictures.plain_jpeg import PlainJpeg
from tensormill.recipes.geometry import Placement
from tensormill.recipes.route import Route, route_of
from tensormill.recipes.steps import Decode, Layout, Recipe, Size, find

_CHANNELS = {"rgb": slice(3), "bgr": slice(2, None, -1)}


@dataclass(frozen=True)
class Prepared:
    tensor: NDArray[Any]
    size: Size  # of the tensor
    decoded: Traits
    decoded_size: Size
    placement: Placement


def apply(recipe: Recipe, file: BinaryIO, max_pixels: int) -> Prepared:
    return Picture(file.read(), [recipe], max_pixels).through(recipe)


class Picture:
    """One file, decoded once for all those of `recipes` that decode alike."""

    def __init__(self, data: bytes, recipes: Sequence[Recipe], max_pixels: int) -> None:
        self._data, self._max_pixels = data, max_pixels
        self._whole: dict[Decode, tuple[Pixels, Decoded]] = {}
        self._part: tuple[PlainJpeg, Box, NDArray[np.uint8]] | None = None
        with suppress(UnusableImageError):  # the long way will meet it again, and say why
            self._decode_part(recipes)

    def through(self, recipe: Recipe) -> Prepared:
        step = find(recipe, Decode)[0]
        if self._part and _decodes_plainly(step, self._part[0]):
            jpeg, box, words = self._part
            route = route_of(recipe, jpeg.size, self._max_pixels)
            made = route.follow_words(route.needed.of(words, box), _CHANNELS[step.color])
            return _prepared(made, recipe, route, jpeg.traits, jpeg.size)
        if step not in self._whole:
            self._whole[step] = decode_step(step, self._data, self._max_pixels)
        pixels, decoded = self._whole[step]
        route = route_of(recipe, size_of(pixels), self._max_pixels)
        return _prepared(route.follow(pixels), recipe, route, decoded, size_of(pixels))

    def _decode_part(self, recipes: Sequence[Recipe]) -> None:
        steps = [(find(recipe, Decode)[0], recipe) for recipe in recipes]
        if all(step.library != "pillow" for step, _ in steps):
            return
        jpeg = PlainJpeg.of(self._data, self._max_pixels)
        served = [recipe for step, recipe in steps if jpeg and _decodes_plainly(step, jpeg)]
        if jpeg and served:
            needed = (route_of(recipe, jpeg.size, self._max_pixels).needed for recipe in served)
            tops, lefts, bottoms, rights = zip(*needed, strict=True)
            box = Box(min(tops), min(lefts), max(bottoms), max(rights))
            if (words := jpeg.decode(box)) is not None:
                self._part = jpeg, box, words


def _decodes_plainly(step: Decode, jpeg: PlainJpeg) -> bool:
    rotates = step.exif and "exif" in jpeg.traits.notes
    return step.library == "pillow" and step.color in _CHANNELS and not rotates


def _prepared(made: Pixels, recipe: Recipe, route: Route, traits: Traits, size: Size) -> Prepared:
    array = as_array(made)
    chw = find(recipe, Layout)[0].order == "chw"
    tensor = np.ascontiguousarray(array.transpose(2, 0, 1) if chw else array)
    return Prepared(tensor, route.size, traits, size, route.placement)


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
