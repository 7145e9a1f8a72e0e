"""The kernels, held to Pillow 12.3 and to NumPy."""

import io
import os
import subprocess
import sys

import numpy as np
import PIL
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from support.files import encoded, noise
from tensormill.image_io.pixels import Box
from tensormill.recipes.apply import apply
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resample import PillowResize
from tensormill.recipes.steps import Arithmetic, Cast, Decode, Layout
from tensormill.recipes.steps.resize import FILTERS

filters = st.sampled_from(FILTERS["pillow"])
sides = st.one_of(st.integers(1, 20), st.integers(1, 300))
sizes = st.tuples(sides, sides)


def test_the_oracle_is_the_pillow_whose_bytes_we_promise():
    assert PIL.__version__.startswith("12.3.")


def pixels_of(seed, size, channels):
    """Half of them black or white, so that the sharper filters overshoot."""
    values = np.random.default_rng(seed).integers(-128, 384, (*size, channels))
    return values.clip(0, 255).astype(np.uint8)


@settings(max_examples=1500)
@given(sizes, sizes, filters, st.sampled_from([1, 3]), st.integers(0, 999), st.booleans())
@example((601, 6), (50, 9), "bicubic", 3, 0, False)  # so tall that Pillow resizes rows first
@example((600, 6), (50, 9), "bicubic", 3, 0, False)
@example((601, 6), (700, 3), "lanczos", 3, 0, True)
@example((40, 5000), (40, 3), "hamming", 1, 0, True)
def test_any_part_of_any_resize_is_pillows(old, new, filter_, channels, seed, as_image):
    pixels = pixels_of(seed, old, channels)
    image = Image.fromarray(pixels[..., 0] if channels == 1 else pixels)
    whole = np.atleast_3d(np.asarray(image.resize(new[::-1], Image.Resampling[filter_.upper()])))
    random = np.random.default_rng(seed)
    (top, bottom), (left, right) = (sorted(random.choice(n + 1, 2, replace=False)) for n in new)

    for box in (Box(0, 0, *new), Box(*map(int, (top, left, bottom, right)))):
        made = PillowResize(old, new, filter_, box)(image if as_image else pixels)
        assert np.array_equal(made, box.of(whole))


@pytest.mark.parametrize("order", ["chw", "hwc"])
@pytest.mark.parametrize("color", ["rgb", "bgr", "grey"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_table_gives_what_the_arithmetic_would(dtype, color, order):
    image = noise(size=(37, 29))
    means = (0.4,) if color == "grey" else (0.485, 0.456, 0.406)
    steps = Cast(dtype), Arithmetic("divide", (255,)), Arithmetic("subtract", means)
    pixels = np.atleast_3d(np.asarray(image.convert("L" if color == "grey" else "RGB")))
    pixels = pixels[..., ::-1] if color == "bgr" else pixels
    expected = pixels.astype(dtype) / np.array(255, dtype) - np.array(means, dtype)

    recipe = (Decode(color=color), *steps, Layout(order))
    made = apply(recipe, io.BytesIO(encoded(image, "PNG")), 10**6).tensor

    assert made.tobytes() == (expected.transpose(2, 0, 1) if order == "chw" else expected).tobytes()


def test_kernels_are_compiled_once_and_again_if_their_file_is_damaged(tmp_path):
    data = encoded(noise(), "PNG")
    script = (
        "import io, sys; from tensormill.recipes import apply, presets;"
        f"made = apply.apply(presets.PRESETS['tresnet'].recipe, io.BytesIO({data!r}), 10**6);"
        "print('numba' in sys.modules, repr(float(made.tensor.sum())))"
    )
    total = float(apply(PRESETS["tresnet"].recipe, io.BytesIO(data), 10**6).tensor.sum())

    def compiles():
        env = {**os.environ, "TENSORMILL_HOME": str(tmp_path)}
        words = subprocess.check_output([sys.executable], input=script, env=env, text=True).split()
        assert float(words[1]) == total
        return words[0] == "True"

    assert [compiles(), compiles()] == [True, False]
    [kept] = (path for path in (tmp_path / "kernels").iterdir() if not path.suffix)
    kept.write_bytes(kept.read_bytes()[:-9] + bytes(9))
    assert compiles()
