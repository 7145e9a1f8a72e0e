"""Decoding and resizing with OpenCV. Only recipes that ask for it import this."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.pictures.limits import UnusableImageError
from tensormill.recipes.steps import Decode, Filter, Size

VERSION = cv2.__version__
_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
    "area": cv2.INTER_AREA,
}

cv2.setNumThreads(0)  # shards are the parallelism
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def decode(data: bytes, step: Decode) -> NDArray[Any]:
    flags = cv2.IMREAD_GRAYSCALE if step.color == "grey" else cv2.IMREAD_COLOR
    if not step.exif:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise UnusableImageError("OpenCV cannot decode it, though Pillow can")
    return np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB) if step.color == "rgb" else pixels)


def resize(pixels: NDArray[Any], size: Size, filter_: Filter) -> NDArray[Any]:
    source = np.ascontiguousarray(pixels)
    return np.atleast_3d(cv2.resize(source, size[::-1], interpolation=_FILTERS[filter_]))
