"""Taking one image file through a recipe."""

from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tensormill.pictures.decode import Decoded, decode
from tensormill.pictures.limits import UnusableImageError, require_within
from tensormill.recipes import geometry
from tensormill.recipes.check import OPERATORS
from tensormill.recipes.geometry import Placement
from tensormill.recipes.steps import (
    Arithmetic,
    Cast,
    Crop,
    Decode,
    Layout,
    Pad,
    Recipe,
    Resize,
    Size,
    Step,
    find,
)

# Pillow's own image stays one until an array is needed, which spares copying it at full size.
Pixels = Image.Image | NDArray[Any]  # an array is height x width x channels


@dataclass(frozen=True)
class Prepared:
    tensor: NDArray[Any]
    size: Size  # of the tensor
    decoded: Decoded
    decoded_size: Size
    placement: Placement


def apply(recipe: Recipe, file: BinaryIO, max_pixels: int) -> Prepared:
    pixels, decoded = decode_step(find(recipe, Decode)[0], file, max_pixels)
    made, placement = transform(pixels, recipe, max_pixels)
    return Prepared(laid_out(made, recipe), _size(made), decoded, _size(pixels), placement)


def laid_out(pixels: Pixels, recipe: Recipe) -> NDArray[Any]:
    array = as_array(pixels)
    chw = find(recipe, Layout)[0].order == "chw"
    return np.ascontiguousarray(array.transpose(2, 0, 1) if chw else array)


def transform(pixels: Pixels, steps: Recipe, max_pixels: int) -> tuple[Pixels, Placement]:
    """All the steps between decoding and the layout."""
    size = _size(pixels)
    placement = Placement(0, 0, *size)
    for step in steps:
        match step:
            case Resize():
                new = _within(geometry.resized(step, size), max_pixels, " after resizing")
                pixels, placement = _resize(pixels, new, step), placement.scaled(size, new)
            case Crop():
                top, left = geometry.crop_origin(step, size)
                pixels, placement = _crop(pixels, top, left, step), placement.moved(-top, -left)
            case Pad():
                new = _within(geometry.padded(step, size), max_pixels, " after padding")
                top, left = geometry.pad_origin(step, size)
                pixels, placement = _pad(pixels, new, top, left, step), placement.moved(top, left)
            case _:
                pixels = _change_values(pixels, step)
        size = _size(pixels)
    return pixels, placement


def _change_values(pixels: Pixels, step: Step) -> Pixels:
    if isinstance(step, Cast):
        # Held a channel at a time, since arithmetic along a last axis of three is slow.
        planes = np.ascontiguousarray(as_array(pixels).transpose(2, 0, 1), dtype=step.dtype)
        return planes.transpose(1, 2, 0)
    if isinstance(step, Arithmetic):
        planes = as_array(pixels).transpose(2, 0, 1)
        values = np.array(step.values, planes.dtype).reshape(-1, 1, 1)
        result: NDArray[Any] = OPERATORS[step.operator](planes, values)
        return result.transpose(1, 2, 0)
    return pixels


def decode_step(step: Decode, file: BinaryIO, max_pixels: int) -> tuple[Pixels, Decoded]:
    if step.library == "pillow":
        decoded = decode(file, max_pixels, "L" if step.color == "grey" else "RGB", step.exif)
        return as_array(decoded.image)[..., ::-1] if step.color == "bgr" else decoded.image, decoded
    from tensormill.recipes import opencv

    # OpenCV fills the missing part of a damaged image with grey, so Pillow vouches for it first.
    decoded = decode(file, max_pixels, exif=step.exif, draft=True)
    file.seek(0)
    data = file.read()
    pixels = opencv.decode(data, step)
    # It also passes over the EXIF data of some formats, WebP among them.
    if "rotated" in decoded.notes and decoded.format != "JPEG":
        unrotated = opencv.decode(data, replace(step, exif=False))
        if np.array_equal(pixels, unrotated):
            decoded.notes[decoded.notes.index("rotated")] = "exif"
    return pixels, decoded


def _resize(pixels: Pixels, size: Size, step: Resize) -> Pixels:
    if step.library == "opencv":
        from tensormill.recipes import opencv

        return opencv.resize(as_array(pixels), size, step.filter)
    if not isinstance(pixels, Image.Image):
        pixels = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return pixels.resize(size[::-1], Image.Resampling[step.filter.upper()])


def _crop(pixels: Pixels, top: int, left: int, step: Crop) -> Pixels:
    (height, width), (has_height, has_width) = step.size, _size(pixels)
    if has_height < height or has_width < width:
        raise UnusableImageError(f"{has_width}x{has_height} is too small to crop {width}x{height}")
    if isinstance(pixels, Image.Image):
        return pixels.crop((left, top, left + width, top + height))
    return pixels[top : top + height, left : left + width]


def _pad(pixels: Pixels, size: Size, top: int, left: int, step: Pad) -> Pixels:
    array = as_array(pixels)
    canvas = np.empty_like(array, shape=(*size, array.shape[2]))
    canvas[...] = step.value
    canvas[top : top + array.shape[0], left : left + array.shape[1]] = array
    return canvas


def as_array(pixels: Pixels) -> NDArray[Any]:
    return np.atleast_3d(np.asarray(pixels))


def _size(pixels: Pixels) -> Size:
    if isinstance(pixels, Image.Image):
        return pixels.height, pixels.width
    return pixels.shape[0], pixels.shape[1]


def _within(size: Size, max_pixels: int, when: str) -> Size:
    require_within(size[1], size[0], max_pixels, when)
    return size
