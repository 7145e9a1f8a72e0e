"""Decoding only a part of a JPEG, to the very pixels that Pillow gives.

No Python package offers that, so this calls libjpeg-turbo's TurboJPEG interface.
"""

import ctypes
import io
import sys
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensormill.core.home import tools_home
from tensormill.image_io.decode import Traits, read_header
from tensormill.image_io.pixels import Box, Rgbx
from tensormill.native import load_kernels

# From turbojpeg.h.
_DECOMPRESS = 1
_RGBX = 2
_STOP_ON_WARNING = 0
_SUBSAMPLING = 4
_WIDTH = 5
_HEIGHT = 6
_ARITHMETIC = 14
_BLOCK_WIDTHS = {0: 8, 1: 16, 2: 16, 3: 8, 4: 8, 5: 32}  # by the kind of subsampling
# Colour is smoothed across neighbours, so pixels at a part's very edge differ from the whole's.
_MARGIN = 4
_START_OF_IMAGE = b"\xff\xd8\xff"
_END_OF_IMAGE = 0xD9
_NAMES = ("libturbojpeg.so.0", "libturbojpeg.0.dylib")


class _Region(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int) for name in "xywh")


class TurboJpeg:
    def __init__(self, library: str | Path) -> None:
        self._library = api = ctypes.CDLL(str(library))
        handle = ctypes.c_void_p
        data = (ctypes.c_char_p, ctypes.c_size_t)  # and its length
        api.tj3Init.restype = handle
        api.tj3Destroy.argtypes = (handle,)
        api.tj3Get.argtypes = (handle, ctypes.c_int)
        api.tj3Set.argtypes = (handle, ctypes.c_int, ctypes.c_int)
        api.tj3DecompressHeader.argtypes = (handle, *data)
        api.tj3SetCroppingRegion.argtypes = (handle, _Region)
        api.tj3Decompress8.argtypes = (handle, *data, ctypes.c_void_p, ctypes.c_int, ctypes.c_int)

    def decode(self, data: bytes, size: tuple[int, int], box: Box) -> Rgbx | None:
        """`box` as RGB and a spare byte, or None if the library has the least complaint."""
        api = self._library
        # A handle remembers tables, and would lend them to a file that lacks its own.
        handle = api.tj3Init(_DECOMPRESS)
        try:
            api.tj3Set(handle, _STOP_ON_WARNING, 1)
            if api.tj3DecompressHeader(handle, data, len(data)) or api.tj3Get(handle, _ARITHMETIC):
                return None
            block = _BLOCK_WIDTHS.get(api.tj3Get(handle, _SUBSAMPLING))
            if not block or size != (api.tj3Get(handle, _HEIGHT), api.tj3Get(handle, _WIDTH)):
                return None
            left = max(box.left - _MARGIN, 0) // block * block
            # The smoothing also changes its method in a part that is only a few pixels wide.
            right = min(max(box.right + _MARGIN, left + 2 * block), size[1])
            left = max(min(left, (right - 2 * block) // block * block), 0)
            part = Box(box.top, left, box.bottom, right)
            rgbx = np.empty((*part.size, 4), np.uint8)
            height, width = part.size
            region = _Region(part.left, part.top, width, height)
            failed = api.tj3SetCroppingRegion(handle, region) or api.tj3Decompress8(
                handle, data, len(data), rgbx.ctypes.data, 0, _RGBX
            )
            return None if failed else box.of(rgbx, part)
        finally:
            api.tj3Destroy(handle)


@cache
def turbojpeg() -> TurboJpeg | None:
    """This env's library, the system's, or else that of an env which the workflow has built.

    None where there is none of version 3 or later. pip cannot bring one: see docs/speed.md.
    """
    for name in _NAMES:
        of_workflow = map(str, tools_home().glob(f"envs/*/lib/{name}"))
        for library in chain([f"{sys.prefix}/lib/{name}", name], of_workflow):
            with suppress(OSError, AttributeError):
                return TurboJpeg(library)
    return None


class SequentialJpeg(NamedTuple):
    """A complete JPEG in colour or grey that is not progressive."""

    data: bytes
    size: tuple[int, int]  # height, width
    traits: Traits
    library: TurboJpeg

    @classmethod
    def of(cls, data: bytes, max_pixels: int) -> "SequentialJpeg | None":
        """None for any file that is better left to Pillow."""
        library = turbojpeg()
        if not library:
            return None
        header = sequential_header(data, max_pixels)
        return cls(data, header.size, header.traits, library) if header else None

    def decode(self, box: Box) -> Rgbx | None:
        return self.library.decode(self.data, self.size, box)


class JpegHeader(NamedTuple):
    size: tuple[int, int]  # height, width
    traits: Traits


def sequential_header(data: bytes, max_pixels: int) -> JpegHeader | None:
    """The header of a JPEG whose rows Pillow is sure to decode to the end."""
    if not (data.startswith(_START_OF_IMAGE) and load_kernels()):
        return None
    file = io.BytesIO(data)
    image, traits = read_header(file, max_pixels)
    if image.format != "JPEG" or image.mode not in ("RGB", "L") or "progressive" in image.info:
        return None
    # Only a missing end or a stray marker among the rows makes Pillow refuse them.
    scan = np.frombuffer(data, np.uint8, offset=file.tell())
    if load_kernels()["first_jpeg_marker"](scan.ctypes.data, len(scan)) != _END_OF_IMAGE:
        return None
    return JpegHeader((image.height, image.width), traits)
