"""Which files are images."""

import re
from pathlib import Path

# Pillow's names. It knows many more, some by starting other programs, so these are an allow-list.
# HEIC is read too, by a plugin that is never registered with Pillow.
READABLE = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF")
HEAD_BYTES = 32

_READABLE_SUFFIXES = "jpe?g|jpe|jfif|mpo|a?png|bmp|webp|tiff?|gif|p[bgpn]m|jp2|j2k|avif|hei[cf]"
# These are samples too, so they are rejected aloud and never passed over as "other files".
_UNREADABLE_SUFFIXES = "jxl|dcm|dng|cr[23]|nef|arw"
IMAGE_SUFFIX = rf"\.(?:{_READABLE_SUFFIXES}|{_UNREADABLE_SUFFIXES})"
_IMAGE_NAME = re.compile(rf"(?i){IMAGE_SUFFIX}\Z")
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|GIF8[79]a|RIFF....WEBP|II[*+]\x00|MM\x00[*+]"
    rb"|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\x00\x00\x00|P[56]\s+\d+\s+\d+\s"
    rb"|....ftyp(hei[cx]|mif1|avi[fs])|\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    re.DOTALL,
)


def image_suffix(name: str) -> str:
    """The name's extension if it is an image's, else empty."""
    suffix = _IMAGE_NAME.search(name)
    return suffix[0] if suffix else ""


def starts_like_image(head: bytes) -> bool:
    return _IMAGE_START.match(head) is not None


def is_image(path: Path) -> bool:
    """True by name or by content. A damaged `x.jpg` is a sample, and so is a JPEG called `x`."""
    if image_suffix(path.name):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return starts_like_image(file.read(HEAD_BYTES))
