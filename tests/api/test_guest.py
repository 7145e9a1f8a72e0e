"""`tensormill.prepare` leaves its caller's process as it found it."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

import tensormill
from support.files import encoded, jpeg, noise
from support.sequences import VOCABULARY

PIXELS = {"steps": [{"layout": "hwc"}]}
# The libraries are imported first, since what their own imports do is not ours to prevent.
PROGRAM = """
import csv, logging, os, random, sys, warnings
import cv2, huggingface_hub.utils, numpy, transformers
from PIL import Image, ImageFile, PngImagePlugin
transformers.BertTokenizer
Image.init()

def settings():
    return {
        "Pillow's limits": (Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK),
        "Pillow's plugins": (sorted(Image.OPEN), ImageFile.LOAD_TRUNCATED_IMAGES),
        "OpenCV": (cv2.getNumThreads(), cv2.utils.logging.getLogLevel()),
        "transformers": transformers.logging.get_verbosity(),
        "progress bars": huggingface_hub.utils.are_progress_bars_disabled(),
        "variables": dict(os.environ),
        "warnings": list(warnings.filters),
        "path": (list(sys.path), os.getcwd()),
        "random": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "others": (csv.field_size_limit(), numpy.geterr(), logging.root.level),
    }

cv2.setNumThreads(3)
before = settings()
import tensormill
tensormill.prepare("tresnet", "a.jpg")
tensormill.prepare("tresnet", "a.heic")
tensormill.prepare({"extends": "yolo", "size": 64}, "a.jpg")
tensormill.prepare({"vocab": "vocab.txt", "length": 8}, "w1")
tensormill.prepare({"python": "prep.py:f"}, "a.jpg")
print(*(name for name, value in settings().items() if value != before[name]), sep=", ")
"""


def test_no_setting_changes():
    Path("a.jpg").write_bytes(jpeg())
    pillow_heif.from_pillow(noise()).save("a.heic")
    Path("vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    Path("prep.py").write_text("def f(path):\n    return [len(path)]")
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    assert done.stdout.strip() == ""


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "WEBP"])
def test_our_limit_on_pixels_holds_and_not_the_programs(monkeypatch, kind):
    data = encoded(noise(), kind)
    expected = tensormill.prepare("tresnet", data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(tensormill.prepare("tresnet", data), expected)
    assert Image.MAX_IMAGE_PIXELS == 10
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    Path("config.yaml").write_text("limits: {image_pixels: 1000}")
    with pytest.raises(tensormill.UserError, match=r"48x40 is over limits\.image_pixels"):
        tensormill.prepare(PIXELS, data, config="config.yaml")


def test_a_tiff_over_the_programs_limit_names_it(monkeypatch):
    data = encoded(noise(), "TIFF")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(tensormill.UserError, match="MAX_IMAGE_PIXELS"):
        tensormill.prepare(PIXELS, data)


def test_a_large_colour_profile_needs_no_setting(monkeypatch):
    data = encoded(noise(), "PNG", icc_profile=bytes(1_500_000))
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 1024 * 1024)
    assert np.array_equal(tensormill.prepare(PIXELS, data), noise())


def test_other_threads_never_see_a_setting_changed(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10**6)
    data = encoded(noise(), "PNG")
    tensormill.prepare(PIXELS, data)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(tensormill.prepare, PIXELS, data) for _ in range(200)]
        for call in calls:
            assert (Image.MAX_IMAGE_PIXELS, warnings.filters) == (10**6, filters)
            assert np.array_equal(call.result(), noise())
