import contextlib
import io

import numpy as np
import pillow_heif
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.files import encoded, noise
from tensormill.image_io.decode import decode
from tensormill.image_io.formats import HEAD_BYTES, starts_like_image
from tensormill.image_io.limits import UnusableImageError

KINDS = ["JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "JPEG2000", "AVIF", "HEIF"]
pillow_heif.register_heif_opener()


def decoded(data, max_pixels=10**6):
    return decode(io.BytesIO(data), max_pixels)


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2")])
def test_16_bit_grey_is_scaled(kind, dtype):
    levels = np.arange(256).reshape(16, 16)
    result = decoded(encoded(Image.fromarray((levels * 257).astype(dtype)), kind))
    assert np.array_equal(np.asarray(result.image), np.dstack([levels] * 3))
    assert result.notes == ["16-bit"]


def test_10_bit_pgm_uses_its_own_maximum():
    data = b"P5 3 1 1023\n" + np.array([0, 512, 1023], ">u2").tobytes()
    assert np.asarray(decoded(data).image)[0, :, 0].tolist() == [0, 128, 255]


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_pixels_with_no_fixed_range_are_refused(dtype):
    with pytest.raises(UnusableImageError, match="no fixed range"):
        decoded(encoded(Image.fromarray(np.ones((4, 4), dtype)), "TIFF"))


def test_exif_rotation_is_noted_and_not_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    result = decoded(encoded(noise(size=(48, 40)), exif=exif))
    assert (result.image.size, result.notes) == ((48, 40), ["exif"])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_truncated_images_are_refused(kind, share):
    data = encoded(noise(), kind)
    assert decoded(data).image.size == (48, 40)
    with pytest.raises(UnusableImageError):
        decoded(data[: int(len(data) * share)])


def test_a_large_colour_profile_is_no_damage():
    data = encoded(noise(), "PNG", icc_profile=bytes(1_500_000))
    assert np.array_equal(decoded(data).image, noise())


@pytest.mark.parametrize("kind", ["JPEG2000", "AVIF", "HEIF"])
def test_newer_formats_are_known_by_their_content(kind):
    data = encoded(noise(), kind)
    assert starts_like_image(data[:HEAD_BYTES])
    assert np.array_equal(decoded(data).image, Image.open(io.BytesIO(data)).convert("RGB"))


def test_too_many_pixels_are_refused_from_the_header():
    with pytest.raises(UnusableImageError, match=r"90000x90000 is over limits\.image_pixels"):
        decoded(b"P6 90000 90000 255\n")


@given(st.sampled_from(KINDS), st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_damage_gives_rgb_or_a_reason(kind, place, junk):
    data = bytearray(encoded(noise(), kind))
    data[place : place + len(junk)] = junk
    with contextlib.suppress(UnusableImageError):
        assert decoded(data).image.mode == "RGB"
