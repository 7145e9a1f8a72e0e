"""The OpenCV presets against PaddleOCR's own function, and direct renderings of published steps."""

import ast
import io
import math
import platform
import random
import sys
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from support.files import encoded, jpeg, noise, read_table, write_tree
from support.project import run_command
from tensormill.recipes.apply import apply
from tensormill.recipes.changes import changed
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.steps import Decode, Layout


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    chance = random.Random(3)
    sizes = [(640, 640), (1280, 5), (1280, 723), (37, 2432), (320, 48), (700, 48), (20, 90)]
    sizes += [(chance.randint(20, 900), chance.randint(20, 900)) for _ in range(12)]
    files = {f"{seed}.jpg": jpeg(seed, size) for seed, size in enumerate(sizes)}
    exif = Image.Exif()
    exif[0x0112] = 6
    files |= {"turned.jpg": encoded(noise(), exif=exif), "a.png": encoded(noise(), "PNG")}
    return sorted(write_tree(tmp_path_factory.mktemp("images"), files).iterdir())


def assert_equal(images, recipe, reference):
    for path in images:
        with path.open("rb") as file:
            ours = apply(recipe, file, 10**9).tensor
        theirs = reference(path)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), path.name
        assert ours.tobytes() == theirs.tobytes(), path.name


def rgb(path):
    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def mlperf(path):
    image = rgb(path)
    h, w = image.shape[:2]
    size = (256, int(256 * h / w)) if h > w else (int(256 * w / h), 256)
    image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    left, top = (size[0] - 224) // 2, (size[1] - 224) // 2
    kept = image[top : top + 224, left : left + 224].astype(np.float32)
    return (kept - np.float32([123.68, 116.78, 103.94])).transpose(2, 0, 1)


def centred(image, side, value):
    spare_h, spare_w = side - image.shape[0], side - image.shape[1]
    margins = (spare_h // 2, spare_h - spare_h // 2, spare_w // 2, spare_w - spare_w // 2)
    return cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(value,) * 3)


def yolo(path):
    image = rgb(path)
    scale = 640 / max(image.shape[:2])
    image = cv2.resize(image, (round(image.shape[1] * scale), round(image.shape[0] * scale)))
    return centred(image, 640, 114).transpose(2, 0, 1).astype(np.float32) / 255


def yolo_validation(path):
    image = rgb(path)
    scale = 640 / max(image.shape[:2])
    size = [min(math.ceil(side * scale), 640) for side in image.shape[1::-1]]
    return centred(cv2.resize(image, size), 640, 114).transpose(2, 0, 1).astype(np.float32) / 255


def yolox(path):
    image = cv2.imread(str(path))
    scale = 640 / max(image.shape[:2])
    image = cv2.resize(image, [int(side * scale) for side in image.shape[1::-1]])
    margins = (0, 640 - image.shape[0], 0, 640 - image.shape[1])
    image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=(114,) * 3)
    return image.transpose(2, 0, 1).astype(np.float32)


def mmdet(path):
    image = rgb(path)
    scale = 1216 / max(image.shape[:2])
    size = (int(image.shape[1] * scale + 0.5), int(image.shape[0] * scale + 0.5))
    image = cv2.resize(image, size).astype(np.float32)
    mean, std = np.float32([[123.675, 116.28, 103.53]]), np.float32([[58.395, 57.12, 57.375]])
    image = cv2.multiply(cv2.subtract(image, np.float64(mean)), 1 / np.float64(std))
    return centred(image, 1216, 0).transpose(2, 0, 1)


def inception(path):
    image = Image.open(path).convert("RGB")
    w, h = image.size
    size = (342, int(342 * h / w)) if w < h else (int(342 * w / h), 342)
    pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR), np.float32)
    left, top = (size[0] - 299) // 2, (size[1] - 299) // 2
    return ((pixels[top : top + 299, left : left + 299] / 255 - 0.5) / 0.5).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("mlperf-resnet50", mlperf),
        ("yolo", yolo),
        ("yolox", yolox),
        ("mmdet", mmdet),
        ("inception", inception),
    ],
)
def test_presets_equal_the_published_steps(images, name, reference):
    assert_equal(images, PRESETS[name].recipe, reference)


def test_yolo_rounds_up_for_ultralytics_validation(images):
    recipe = changed(PRESETS["yolo"].recipe, {"resize_rounding": "ceil"})
    assert_equal(images, recipe, yolo_validation)


@pytest.mark.oracle
def test_ppocr_rec_equals_paddleocr(images):
    run_command(sys.executable, "-m", "pip", "download", "--no-deps", "paddleocr==2.10.0")
    # The function alone, because importing its module needs all of Paddle.
    wheel = zipfile.ZipFile(next(Path().glob("paddleocr-*.whl")))
    module = ast.parse(wheel.read("paddleocr/ppocr/data/imaug/rec_img_aug.py"))
    module.body = [node for node in module.body if getattr(node, "name", "") == "resize_norm_img"]
    theirs = {"cv2": cv2, "math": math, "np": np}
    exec(compile(module, "rec_img_aug.py", "exec"), theirs)

    def reference(path):
        return theirs["resize_norm_img"](cv2.imread(str(path)), (3, 48, 320))[0]

    assert_equal(images, PRESETS["ppocr-rec"].recipe, reference)


def test_ppocr_rec_gives_the_golden_batch(cli, public_data):
    words = public_data / "ocr/upstream/imgs_words_en"
    cli("bin", words, "out", "--recipe", "{extends: ppocr-rec, size: [32, 320]}")
    rows = sorted(read_table("out/samples.tsv"), key=lambda row: row["source"])
    ours = b"".join(Path("out/bin", row["bin"]).read_bytes() for row in rows)
    golden = np.load(public_data / "ocr/golden/input_10x3x32x320.npy")
    if platform.machine() == "x86_64":
        assert ours == golden.tobytes()
    else:  # OpenCV has another bilinear resize for Arm, which is off by one level at most
        assert np.abs(np.frombuffer(ours, np.float32) - golden.ravel()).max() < 1.01 * 2 / 255


def test_opencv_decodes_every_public_image_and_notes_say_whether_it_rotated(public_data):
    paths = [path for path in (public_data / "images").rglob("*.*") if path.suffix != ".README"]
    assert_equal(paths, (Decode("opencv", exif=True), Layout("hwc")), rgb)
    rotated = [path for path in paths if "orientation" in path.name or "Landscape" in path.name]
    assert len(rotated) > 20
    recipes = [(Decode(library, exif=True), Layout("hwc")) for library in ("pillow", "opencv")]
    for path in rotated:
        pillow, opencv = (apply(one, io.BytesIO(path.read_bytes()), 10**9) for one in recipes)
        alike = np.array_equal(pillow.tensor, opencv.tensor)
        assert alike or path.suffix == ".webp"
        assert alike != ("exif" in opencv.decoded.notes), path.name


def test_opencv_does_not_fill_in_a_truncated_image(cli):
    write_tree("data", {"cut.jpg": jpeg(size=(400, 400))[:-2000], "good.jpg": jpeg()})
    assert "cut.jpg: truncated" in cli.refuses("bin", "data", "out", "--recipe", "yolo")
