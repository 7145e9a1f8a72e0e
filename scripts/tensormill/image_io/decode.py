"""Image files to 8-bit pixels, with Pillow."""

import io
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError, features

from tensormill.core.guest import owns_process
from tensormill.image_io.formats import HEAD_BYTES, READABLE
from tensormill.image_io.limits import UnusableImageError, require_within

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_NOT_THIS_FORMAT = (SyntaxError, IndexError, TypeError, struct.error)  # as `Image.open` has it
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
    orientation: int  # EXIF's, from 1 to 8, whether or not it was applied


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
        if pixels.mode != mode or image.format != "JPEG":
            pixels = pixels.convert(mode)
        orientation = _orientation(image)
        traits = _traits(image, size, orientation, exif)
    if exif and orientation != 1:
        pixels = pixels.transpose(_TO_UPRIGHT[orientation])
    return Decoded(traits.notes, traits.format, traits.upright_size, orientation, pixels)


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


def lift_pillows_limits() -> None:
    """For the whole process, so only where that is ours."""
    Image.MAX_IMAGE_PIXELS = None  # limits.image_pixels takes its place
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # colour profiles pass its 1 MB


def _opened(file: BinaryIO, max_pixels: int) -> Image.Image:
    """As `Image.open`, but with our limit on pixels in place of that of the process."""
    file.seek(0)
    head = file.read(HEAD_BYTES)
    if owns_process():
        lift_pillows_limits()
    elif head.startswith(_PNG_SIGNATURE):
        file = _without_colour_profile(file)
    for image_class in _image_classes(head):
        file.seek(0)
        try:
            image: Image.Image = image_class(file)
        except _NOT_THIS_FORMAT:
            continue
        require_within(*image.size, max_pixels)
        return image
    raise UnidentifiedImageError


def _image_classes(head: bytes) -> Iterator[Callable[..., Any]]:
    """Those of Pillow's plugins that may read a file which starts so."""
    is_heif_container = head[4:8] == b"ftyp"
    is_avif = is_heif_container and b"avi" in head
    if is_avif and not features.check("avif"):  # conda-forge's Pillow is built without it
        try:
            import pillow_avif  # noqa: F401 - it registers itself
        except ImportError:
            raise UnusableImageError(
                "AVIF needs a plugin: pip install pillow-avif-plugin"
            ) from None
    Image.preinit()  # the common plugins; loading the others takes a while
    for name in READABLE:
        if name not in Image.OPEN:
            Image.init()
        if name in Image.OPEN:
            image_class, accepts = Image.OPEN[name]
            if accepts is None or accepts(head) is True:  # a string says why it cannot
                yield image_class
    if is_heif_container and not is_avif:
        try:
            from pillow_heif import HeifImageFile
        except ImportError:
            raise UnusableImageError("HEIC needs a plugin: pip install pillow-heif") from None
        yield HeifImageFile


def _without_colour_profile(png: BinaryIO) -> BinaryIO:
    """Pillow refuses a profile of over 1 MB, though no pixel depends on it."""
    start = png.seek(len(_PNG_SIGNATURE))
    while len(header := png.read(8)) == 8 and header[4:] != b"IDAT":
        end = start + len(header) + int.from_bytes(header[:4]) + 4  # a checksum follows the data
        if header[4:] == b"iCCP":
            png.seek(0)
            data = png.read()
            return io.BytesIO(data[:start] + data[end:])
        start = png.seek(end)
    return png


def _traits(image: Image.Image, size: tuple[int, int], orientation: int, exif: bool) -> Traits:
    notes = _notes(image)
    if orientation != 1:
        notes.append("rotated" if exif else "exif")
    is_sideways = orientation >= 5
    return Traits(notes, image.format or "", size[::-1] if is_sideways else size, orientation)


@contextmanager
def _explaining_failures(file: BinaryIO) -> Iterator[None]:
    try:
        # Pillow warns of flaws in metadata, with no file name, a line an image.
        with warnings.catch_warnings(action="ignore") if owns_process() else nullcontext():
            yield
    except UnidentifiedImageError:
        file.seek(0)
        if not file.read(1):
            raise UnusableImageError("empty file") from None
        raise UnusableImageError(
            "not a JPEG, PNG, BMP, WebP, TIFF, GIF, PNM, JPEG 2000, AVIF or HEIC image"
        ) from None
    except Image.DecompressionBombError:  # TIFF and GIF files are checked again as they load
        raise UnusableImageError("it is over this program's PIL.Image.MAX_IMAGE_PIXELS") from None
    except (UnusableImageError, MemoryError, Warning):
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
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation in _TO_UPRIGHT:
            return int(orientation)
    return 1


def _notes(image: Image.Image) -> list[str]:
    notes = []
    if image.mode.startswith("I"):
        notes.append("16-bit")
    if image.has_transparency_data:
        notes.append("alpha")
    with suppress(Exception):  # a damaged later frame leaves the first good
        if image.format != "MPO" and getattr(image, "is_animated", False):
            notes.append("frames")
    return notes
