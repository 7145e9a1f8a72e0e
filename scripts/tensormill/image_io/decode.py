"""Image files to 8-bit pixels, with Pillow."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError, features

from tensormill.image_io.formats import HEAD_BYTES, READABLE
from tensormill.image_io.limits import UnusableImageError, require_within

Image.MAX_IMAGE_PIXELS = None  # limits.image_pixels takes its place
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # colour profiles pass its 1 MB

_READ_UNSEEN_BYTES = 50 * 10**6
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Traits:
    notes: list[str]  # what about the file did not reach the pixels as it was
    format: str
    upright_size: tuple[int, int]  # width and height with the EXIF rotation applied


@dataclass(frozen=True)
class Decoded(Traits):
    image: Image.Image


def decode(
    file: BinaryIO, max_pixels: int, mode: str = "RGB", exif: bool = False, draft: bool = False
) -> Decoded:
    """Pixels as `Image.convert` gives them, except that deep grey is scaled, not clipped.

    With `draft` a JPEG is read to its end but at an eighth of its size, which is quicker.
    """
    with _explaining_failures(file):
        image = _opened(file, max_pixels)
        full_size = image.size
        reduced = draft and image.draft(None, (1, 1)) is not None
        image.load()
        size = full_size if reduced else image.size
        pixels = _to_8_bits(image)
        pixels = pixels if (pixels.mode, image.format) == (mode, "JPEG") else pixels.convert(mode)
        orientation = _orientation(image)
        traits = _traits(image, size, orientation, exif)
    if exif and orientation != 1:
        pixels = pixels.transpose(_TO_UPRIGHT[orientation])
    return Decoded(traits.notes, traits.format, traits.upright_size, pixels)


def read_header(file: BinaryIO, max_pixels: int) -> tuple[Image.Image, Traits]:
    """The image with no pixels loaded, and what `decode` would say of it if it is a JPEG."""
    with _explaining_failures(file):
        image = _opened(file, max_pixels)
        return image, _traits(image, image.size, _orientation(image), exif=False)


def read_image(file: BinaryIO, max_pixels: int) -> bytes:
    """A large file must first show the header of an allowed image."""
    if file.seek(0, os.SEEK_END) > _READ_UNSEEN_BYTES:
        read_header(file, max_pixels)
    file.seek(0)
    return file.read()


def _opened(file: BinaryIO, max_pixels: int) -> Image.Image:
    file.seek(0)
    if (head := file.read(HEAD_BYTES))[4:8] == b"ftyp":
        _load_plugin(is_avif=b"avi" in head)
    image = Image.open(
        file, formats=[one for one in READABLE if one != "HEIF" or one in Image.OPEN]
    )
    require_within(*image.size, max_pixels)
    return image


def _load_plugin(is_avif: bool) -> None:
    try:
        if not is_avif:
            import pillow_heif

            pillow_heif.register_heif_opener()
        elif not features.check("avif"):  # conda-forge's Pillow is built without it
            import pillow_avif  # noqa: F401
    except ImportError:
        kind, package = ("AVIF", "pillow-avif-plugin") if is_avif else ("HEIC", "pillow-heif")
        raise UnusableImageError(f"{kind} needs a plugin: pip install {package}") from None


def _traits(image: Image.Image, size: tuple[int, int], orientation: int, exif: bool) -> Traits:
    notes = _notes(image) + ["rotated" if exif else "exif"] * (orientation != 1)
    return Traits(notes, image.format or "", size[::-1] if orientation >= 5 else size)


@contextmanager
def _explaining_failures(file: BinaryIO) -> Iterator[None]:
    try:
        # Pillow warns of flaws in metadata, with no file name, a line an image.
        with warnings.catch_warnings(action="ignore"):
            yield
    except UnidentifiedImageError:
        file.seek(0)
        raise UnusableImageError(
            "not a JPEG, PNG, BMP, WebP, TIFF, GIF, PNM, JPEG 2000, AVIF or HEIC image"
            if file.read(1)
            else "empty file"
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


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # damaged metadata leaves the pixels good
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _TO_UPRIGHT:
            return int(orientation)
    return 1


def _notes(image: Image.Image) -> list[str]:
    notes = ["16-bit"] * image.mode.startswith("I") + ["alpha"] * image.has_transparency_data
    with suppress(Exception):  # a damaged later frame leaves the first good
        if image.format != "MPO" and getattr(image, "is_animated", False):
            notes.append("frames")
    return notes
