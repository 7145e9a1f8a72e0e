"""Decoding a part of a JPEG with the images env's libjpeg-turbo, held to Pillow's whole."""

import io
import re
import subprocess
import sys
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from support.files import encoded, noise
from support.project import run_command
from tensormill.cli.rule_env import rule_python
from tensormill.image_io import partial_jpeg
from tensormill.image_io.limits import UnusableImageError
from tensormill.image_io.partial_jpeg import SequentialJpeg
from tensormill.image_io.pixels import Box
from tensormill.native import load_kernels
from tensormill.recipes import opencv
from tensormill.recipes.apply import Picture, Pipeline
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import Crop, Decode, Layout, Resize

pytestmark = pytest.mark.workflow

LIMIT = 10**7
# It keeps the middle of a tall image, so that most rows are never decoded.
MIDDLE = (Decode(), Resize("short-side", (24, 24)), Crop((16, 16)), Layout("hwc"))


@pytest.fixture(scope="module")
def env():
    return rule_python("images").parents[1]


@pytest.fixture(scope="module")
def library(env):
    return partial_jpeg.TurboJpeg(next(env.glob("lib/libturbojpeg.*0")))


def test_a_pip_install_takes_the_library_of_the_workflows_env(env):
    code = "from tensormill.image_io.partial_jpeg import turbojpeg; assert turbojpeg()"
    run_command(sys.executable, "-c", code)


@pytest.fixture(autouse=True)
def _with_library(library, monkeypatch):
    monkeypatch.setattr(partial_jpeg, "turbojpeg", lambda: library)


def saved(size=(40, 160), mode="RGB", seed=0, **options):
    file = io.BytesIO()
    noise(seed, size).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def outcomes(data, recipes):
    pipelines = [Pipeline(recipe, LIMIT) for recipe in recipes]
    picture, found = Picture(data, pipelines, LIMIT), []
    for pipeline in pipelines:
        try:
            made = picture.through(pipeline)
        except UnusableImageError as error:
            found.append(str(error))
        else:
            traits = made.decoded.notes, made.decoded.format, made.decoded.upright_size
            found.append((made.tensor.tobytes(), made.placement, made.decoded_size, traits))
    return found


def by_pillow(data, recipes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(partial_jpeg, "turbojpeg", lambda: None)
        return outcomes(data, recipes)


@settings(max_examples=1000)
@given(
    st.tuples(*[st.one_of(st.integers(1, 40), st.integers(1, 200))] * 2),
    st.sampled_from(["L", "4:4:4", "4:2:2", "4:2:0"]),
    st.sampled_from([0, 1, 3]),
    st.integers(0, 999),
)
def test_any_part_is_that_part_of_the_whole(size, sampling, restarts, seed):
    options = {"mode": "L"} if sampling == "L" else {"subsampling": sampling}
    data = saved(size, seed=seed, quality=seed % 100 + 1, restart_marker_blocks=restarts, **options)
    assert_parts_match(data, seed, 5)


@pytest.mark.parametrize("sampling", ["1x2", "4x1", "2x2,1x2,1x2"])
def test_the_samplings_that_pillow_cannot_write(env, sampling):
    command = [env / "bin" / "cjpeg", "-sample", sampling]
    data = subprocess.check_output(command, input=encoded(noise(0, (131, 77)), "PPM"))
    assert_parts_match(data, 0, 300)


def assert_parts_match(data, seed, count):
    image, random = Image.open(io.BytesIO(data)), np.random.default_rng(seed)
    whole, jpeg = np.asarray(image.convert("RGB")), SequentialJpeg.of(data, LIMIT)
    for _ in range(count):
        (left, right), (top, bottom) = (sorted(random.choice(n + 1, 2, False)) for n in image.size)
        box = Box(*map(int, (top, left, bottom, right)))
        assert np.array_equal(jpeg.decode(box)[..., :3], box.of(whole))


def test_a_cut_anywhere_is_refused_though_the_last_rows_are_never_decoded():
    data = saved()
    assert SequentialJpeg.of(data, LIMIT)
    for end in range(len(data) - 1, 0, -7):
        assert outcomes(data[:end], [MIDDLE]) == by_pillow(data[:end], [MIDDLE])
    assert outcomes(data[:-20], [MIDDLE]) == ["truncated"]


@pytest.mark.parametrize("restarts", [0, 2])
def test_damage_anywhere_has_the_outcome_that_pillow_gives_it(restarts):
    whole, random = saved(restart_marker_blocks=restarts), np.random.default_rng(restarts)
    kinds = set()
    for _ in range(1500):
        data = bytearray(whole)
        place = random.integers(len(data))
        marker = bytes([0xFF, random.choice([0, 0xC0, 0xC4, 0xD0, 0xD8, 0xD9, 0xDA, 0xF3, 0xFF])])
        data[place : place + random.integers(3)] = (marker, random.bytes(1), b"")[
            random.integers(3)
        ]
        [expected] = by_pillow(bytes(data), [MIDDLE])
        assert outcomes(bytes(data), [MIDDLE]) == [expected]
        kinds.add(type(expected))
    assert kinds == {str, tuple}


def test_opencv_alone_refuses_what_it_would_with_pillow_decoding_first(monkeypatch):
    whole, random = saved(restart_marker_blocks=2), np.random.default_rng(0)
    files = [whole, *(whole[:end] for end in range(0, len(whole), 97))]
    for place in [*range(whole.index(b"\xff\xda") + 14), *random.integers(len(whole), size=500)]:
        for new in (b"\0", b"\xff", b"\xff\xd9", random.bytes(1)):
            files.append(whole[:place] + new + whole[place + len(new) :])
    recipes = [(Decode("opencv", "rgb", True), Layout("hwc"))]
    with monkeypatch.context() as patch:
        patch.setattr(opencv, "decode", None)
        assert isinstance(outcomes(whole, recipes)[0], tuple)

    alone = [outcomes(data, recipes) for data in files]
    monkeypatch.setattr(opencv, "sequential_header", lambda *_: None)
    assert alone == [outcomes(data, recipes) for data in files]
    assert {type(one) for [one] in alone} == {str, tuple}


def test_damage_to_any_byte_of_a_header_has_the_outcome_that_pillow_gives_it():
    whole = saved(icc_profile=b"icc", comment=b"hello", restart_marker_blocks=2)
    assert SequentialJpeg.of(whole, LIMIT).size == (160, 40)
    end = whole.index(b"\xff\xda") + 14  # of the scan's header, for three channels
    for place, value in product(range(end), (0, 1, 4, 0xFF)):
        data = whole[:place] + bytes([value]) + whole[place + 1 :]
        assert outcomes(data, [MIDDLE]) == by_pillow(data, [MIDDLE])


@pytest.mark.parametrize(
    "content", [b"\xe0JFIF\0\x01\x01" + bytes(7), b"\xe2ICC_PROFILE\0\x01\x01"]
)
def test_metadata_that_is_cut_short_has_the_outcome_that_pillow_gives_it(content):
    whole, kinds = saved(), set()
    for end in range(1, len(content) + 1):
        segment = b"\xff" + content[:1] + (end + 1).to_bytes(2) + content[1:end]
        data = whole[:2] + segment + whole[2:]
        [expected] = by_pillow(data, [MIDDLE])
        assert outcomes(data, [MIDDLE]) == [expected]
        kinds.add(type(expected))
    assert kinds == {str, tuple}


@settings(max_examples=300)
@given(st.lists(st.sampled_from([b"\xff", b"\0", b"\xd0", b"\xd7", b"\xd9", b"\xcf", b"a" * 511])))
def test_the_scan_for_a_marker_finds_the_first(pieces):
    scan = np.frombuffer(data := b"".join(pieces), np.uint8)
    found = re.search(rb"\xff([^\0\xd0-\xd7])", data)
    assert load_kernels()["first_jpeg_marker"](scan.ctypes.data, len(scan)) == (
        found[1][0] if found else 0
    )


@pytest.mark.parametrize(
    "options", [{}, {"mode": "L"}, {"mode": "CMYK"}, {"progressive": True}, {"keep_rgb": True}]
)
@pytest.mark.parametrize("orientation", [1, 6])
def test_recipes_that_share_a_decoding_get_what_each_would_alone(options, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = saved(exif=exif, **options) + b"a camera's trailer"
    recipes = [PRESETS[name].recipe for name in ("tresnet", "aipp", "yolo")]
    for color, rotate in product(("rgb", "bgr", "grey"), (False, True)):
        recipes += [(Decode("pillow", color, rotate), *steps) for steps in (MIDDLE[1:], MIDDLE[2:])]

    assert outcomes(data, recipes) == [by_pillow(data, [recipe])[0] for recipe in recipes]


def test_several_recipes_decode_once(library, monkeypatch):
    boxes, decode = [], library.decode
    monkeypatch.setattr(library, "decode", lambda *all_: boxes.append(all_[2]) or decode(*all_))
    monkeypatch.setattr(Image.Image, "tobytes", None)  # which only Pillow's decoding would need
    outcomes(saved(), [PRESETS[name].recipe for name in ("tresnet", "aipp", "inception")])
    [box] = boxes
    assert 0 < box.top < box.bottom < 160


def test_too_many_pixels_are_refused_from_the_header_alone():
    data = bytearray(saved())
    frame = data.index(b"\xff\xc0") + 5
    data[frame : frame + 4] = b"\xff\x00" * 2
    assert outcomes(bytes(data), [MIDDLE]) == [
        "65280x65280 is over limits.image_pixels (10,000,000)"
    ]


def test_the_public_images(public_data):
    recipes = [PRESETS[name].recipe for name in ("tresnet", "inception")]
    paths = [path for path in (public_data / "images").rglob("*") if path.suffix == ".jpg"]
    assert paths
    for data in (path.read_bytes() for path in paths):
        assert outcomes(data, recipes) == by_pillow(data, recipes)
