"""The JPEG files of which a part can be decoded alone, to the very pixels that Pillow gives."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensormill.native.machine_code import kernels
from tensormill.pictures import turbojpeg
from tensormill.pictures.decode import Traits, read_header
from tensormill.pictures.jpeg_header import bare_header
from tensormill.pictures.limits import require_within
from tensormill.pictures.pixels import Box

_START, _END = b"\xff\xd8\xff", 0xD9


class PlainJpeg(NamedTuple):
    data: bytes
    size: tuple[int, int]  # height, width
    traits: Traits
    library: turbojpeg.TurboJpeg

    @classmethod
    def of(cls, data: bytes, max_pixels: int) -> "PlainJpeg | None":
        """None for any file that is better left to Pillow."""
        library = turbojpeg.turbojpeg()
        if library is None or not data.startswith(_START):
            return None
        if (header := _header(data, max_pixels)) is None:
            return None
        size, traits, scan_start = header
        # Rows below a crop are never decoded, so whatever Pillow would refuse in them must show
        # here. Only a missing end or a stray marker makes it refuse.
        scan = np.frombuffer(data, np.uint8, offset=scan_start)
        is_whole = kernels()["first_jpeg_marker"](scan.ctypes.data, len(scan)) == _END
        return cls(data, size, traits, library) if is_whole else None

    def decode(self, box: Box) -> NDArray[np.uint8] | None:
        return self.library.decode(self.data, self.size, box)


def _header(data: bytes, max_pixels: int) -> tuple[tuple[int, int], Traits, int] | None:
    """The size, the traits and where the header ends, of a sequential JPEG in colour or grey."""
    if bare := bare_header(data):
        (height, width), end = bare
        require_within(width, height, max_pixels)
        return (height, width), Traits([], "JPEG", (width, height)), end
    file = io.BytesIO(data)
    image, traits = read_header(file, max_pixels)
    if image.format != "JPEG" or image.mode not in ("RGB", "L") or "progressive" in image.info:
        return None
    return (image.height, image.width), traits, file.tell()
