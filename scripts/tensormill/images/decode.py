"""Image files to 8-bit pixels, with Pillow."""

import warnings
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from tensormill.images.formats import READABLE
from tensormill.images.limits import UnusableImageError, require_within

Image.MAX_IMAGE_PIXELS = None  # limits.image_pixels takes its place


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    notes: list[str]  # what about the file did not reach the pixels as it was


def decode(file: BinaryIO, max_pixels: int) -> Decoded:
    """RGB pixels, as `Image.convert` gives them, except that deep grey is scaled, not clipped."""
    try:
        # Pillow warns of flaws in metadata, with no file name, a line an image.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(file, formats=READABLE)
            require_within(*image.size, max_pixels)
            image.load()
            rgb = _to_8_bits(image).convert("RGB")
            return Decoded(rgb, _notes(image))
    except UnidentifiedImageError:
        file.seek(0)
        raise UnusableImageError(
            "not a JPEG, PNG, BMP, WebP, TIFF, GIF or PNM image" if file.read(1) else "empty file"
        ) from None
    except (UnusableImageError, MemoryError):
        raise
    except Exception as error:  # Pillow's plugins raise all kinds on damaged data
        cause = "truncated" if "truncated" in str(error).lower() else f"damaged ({error})"
        raise UnusableImageError(cause) from None


def _to_8_bits(image: Image.Image) -> Image.Image:
    if not image.mode.startswith(("I", "F")):
        return image
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise UnusableImageError("float, signed or 32-bit pixels have no fixed range")
    # The top byte, as Pillow and OpenCV take from 16-bit colour. A TIFF may have 12 bits.
    bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (16,))[0]
    return Image.fromarray((np.asarray(image) >> (bits - 8)).astype(np.uint8))


def _notes(image: Image.Image) -> list[str]:
    notes = []
    if image.mode.startswith("I"):
        notes.append("16-bit")
    if image.has_transparency_data:
        notes.append("alpha")
    try:
        if image.getexif().get(ExifTags.Base.Orientation) in range(2, 9):
            notes.append("exif")
        if image.format != "MPO" and getattr(image, "is_animated", False):
            notes.append("frames")
    except Exception:  # damaged metadata leaves the pixels good
        pass
    return notes
