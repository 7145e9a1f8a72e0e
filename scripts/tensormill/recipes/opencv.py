"""Decoding and resizing with OpenCV. Only recipes that ask for it import this."""

import io
from contextlib import suppress
from functools import cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.core.guest import owns_process
from tensormill.image_io.decode import Traits, decode
from tensormill.image_io.limits import UnusableImageError
from tensormill.image_io.partial_jpeg import sequential_header
from tensormill.image_io.pixels import Pixels, as_array

VERSION = cv2.__version__
_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
    "area": cv2.INTER_AREA,
}


def read(data: bytes, color: str, exif: bool, max_pixels: int) -> tuple[Pixels, Traits]:
    # OpenCV fills the missing part of a damaged image with grey, so Pillow vouches for it first,
    # unless it is plainly whole.
    with suppress(UnusableImageError):  # Pillow says why
        header = sequential_header(data, max_pixels)
        if header and not header.traits.notes:
            return _imdecode(data, color, exif), header.traits
    traits = decode(io.BytesIO(data), max_pixels, exif=exif, draft=True)
    pixels = _imdecode(data, color, exif)
    # It also passes over the EXIF data of some formats, WebP among them.
    in_doubt = "rotated" in traits.notes and traits.format != "JPEG"
    if in_doubt and np.array_equal(pixels, _imdecode(data, color, exif=False)):
        traits.notes[traits.notes.index("rotated")] = "exif"
    return pixels, traits


def _imdecode(data: bytes, color: str, exif: bool) -> NDArray[Any]:
    if owns_process():
        _set_up_process()
    flags = cv2.IMREAD_GRAYSCALE if color == "grey" else cv2.IMREAD_COLOR
    if not exif:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UnusableImageError("OpenCV cannot decode it, though Pillow can")
    if color == "rgb":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return np.atleast_3d(pixels)


def resize(pixels: Pixels, size: tuple[int, int], filter_: str) -> NDArray[Any]:
    if owns_process():
        _set_up_process()
    source = np.ascontiguousarray(as_array(pixels))
    return np.atleast_3d(cv2.resize(source, size[::-1], interpolation=_FILTERS[filter_]))


@cache
def _set_up_process() -> None:
    cv2.setNumThreads(0)  # shards are the parallelism
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
