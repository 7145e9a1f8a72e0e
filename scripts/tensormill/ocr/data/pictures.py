"""Decoding an image as PaddleOCR's DecodeImage does."""

import hashlib
import os
import stat
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tensormill.core.phrases import byte_size
from tensormill.ocr.data.outcome import (
    ALTERED,
    BROKEN,
    DROPPED,
    FLAT,
    MISSING,
    TRANSPARENT,
    USED,
    Flaw,
)

MAX_BYTES = 256_000_000
_JPEG = b"\xff\xd8\xff"


class Picture(NamedTuple):
    flaw: Flaw | None
    size: tuple[int, int] | None = None  # width and height, if it decodes
    digest: bytes = b""
    flattened: bytes = b""  # a transparent image, as a PNG on a plain ground


def check_file(path: str, ignore_orientation: bool) -> Picture:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return Picture(Flaw(DROPPED, MISSING, "it is a folder or a device"))
        if status.st_size > MAX_BYTES:
            return Picture(Flaw(DROPPED, BROKEN, f"over {byte_size(MAX_BYTES)}, so not read"))
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return Picture(Flaw(DROPPED, MISSING))
    except OSError as error:
        return Picture(Flaw(DROPPED, MISSING, error.strerror or ""))
    return check_bytes(data, ignore_orientation)


def check_bytes(data: bytes, ignore_orientation: bool) -> Picture:
    turning = cv2.IMREAD_IGNORE_ORIENTATION if ignore_orientation else 0
    # All of a JPEG is read for its grey too, which is quicker and nearly always settles it.
    pixels = decode(data, cv2.IMREAD_GRAYSCALE | turning) if data.startswith(_JPEG) else None
    if pixels is None or _is_flat(pixels):
        pixels = decode(data, cv2.IMREAD_COLOR | turning)
    if pixels is None:
        return Picture(Flaw(DROPPED, BROKEN, "OpenCV cannot decode it" if data else "it is empty"))
    picture = Picture(None, (pixels.shape[1], pixels.shape[0]), hashlib.sha256(data).digest())
    if pixels.ndim == 2 or not _is_flat(pixels):
        return picture
    if flattened := _flattened(data):
        flaw = Flaw(ALTERED, TRANSPARENT, "without its alpha it is one flat colour")
        return picture._replace(flaw=flaw, flattened=flattened)
    return picture._replace(flaw=Flaw(USED, FLAT))


def decode(data: bytes, flags: int = cv2.IMREAD_COLOR) -> NDArray[Any] | None:
    try:
        return cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        return None


def _is_flat(pixels: NDArray[Any]) -> bool:
    # One row settles it for nearly every image.
    middle = pixels[len(pixels) // 2].tobytes()
    return middle[3:] == middle[:-3] and bool((pixels == pixels[0, 0]).all())


def _flattened(data: bytes) -> bytes:
    pixels = decode(data, cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.shape[2:] != (4,) or pixels.dtype.kind != "u":
        return b""
    if pixels[..., 3].min() == pixels[..., 3].max():
        return b""
    shares = pixels.astype(np.float32) / np.iinfo(pixels.dtype).max
    ink, alpha = shares[..., :3], shares[..., 3:]
    ground = float(ink.mean() < 0.5)  # white under dark ink
    mixed = np.rint(255 * (ink * alpha + ground * (1 - alpha))).astype(np.uint8)
    return cv2.imencode(".png", mixed)[1].tobytes()
