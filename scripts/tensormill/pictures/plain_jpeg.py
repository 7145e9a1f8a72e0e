"""The JPEG files of which a part can be decoded alone, to the very pixels that Pillow gives."""

import io
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensormill.pictures import turbojpeg
from tensormill.pictures.decode import Traits, read_header
from tensormill.pictures.pixels import Box

_START, _END = b"\xff\xd8\xff", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7]")  # but not an escaped byte, or a restart


@dataclass(frozen=True)
class PlainJpeg:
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
        file = io.BytesIO(data)
        image, traits = read_header(file, max_pixels)
        if image.format != "JPEG" or image.mode not in ("RGB", "L") or "progressive" in image.info:
            return None
        # Rows below a crop are never decoded, so whatever Pillow would refuse in them must show
        # here. Only a missing end or a stray marker makes it refuse. The header ends at `tell`.
        marker = _MARKER.search(data, file.tell())
        if marker is None or marker[0] != _END:
            return None
        return cls(data, (image.height, image.width), traits, library)

    def decode(self, box: Box) -> NDArray[np.uint8] | None:
        return self.library.decode(self.data, self.size, box)
