"""Their folders are made by ordinary Pillow and OpenCV scripts that share no code with ours."""

import os
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from support.files import encoded, jpeg, noise, read_tree, write_tree

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FILTERS = Image.Resampling


@pytest.fixture(autouse=True)
def _exported(_in_tmp_path, cli):
    sizes = [(150, 100), (103, 140), (120, 120), (175, 131), (90, 161)]
    files = {f"p{seed}.jpg": jpeg(seed, size) for seed, size in enumerate(sizes)}
    exif = Image.Exif()
    exif[0x0112] = 6
    files["turned.jpg"] = encoded(noise(9, (140, 100)), exif=exif)
    files["grey.jpg"] = encoded(noise(8, (60, 50)).convert("L"))
    files["flat.png"] = encoded(Image.new("RGB", (20, 20), "red"), "PNG")
    cli("bin", write_tree("data", files), "ours", "-j1")


def short_side(width, height, side=256):
    return (
        (side, int(side * height / width))
        if width <= height
        else (int(side * width / height), side)
    )


def pillow(path, filter_=FILTERS.BILINEAR, size=None, side=256, exif=False, centre=round, shift=0):
    image = Image.open(path)
    image = (ImageOps.exif_transpose(image) if exif else image).convert("RGB")
    image = image.resize(size or short_side(*image.size, side), filter_)
    left, top = (centre((length - 224) / 2) for length in image.size)
    return np.asarray(image.crop((left + shift, top, left + shift + 224, top + 224)))


def opencv(path, filter_=cv2.INTER_LINEAR, size=None, centre=round, exif=False):
    image = cv2.imread(str(path), cv2.IMREAD_COLOR | (0 if exif else cv2.IMREAD_IGNORE_ORIENTATION))
    image = cv2.resize(image, size or short_side(*image.shape[1::-1]), interpolation=filter_)
    top, left = (centre((length - 224) / 2) for length in image.shape[:2])
    return image[top : top + 224, left : left + 224]


def unit(pixels):
    return pixels.astype(np.float32) / 255


def chw(array):
    return array.transpose(2, 0, 1)


def write_theirs(script):
    Path("theirs").mkdir()
    for path in Path("data").iterdir():
        script(path).tofile(f"theirs/{path.stem}.bin")


def causes(printed):
    return sorted(re.findall(r"(?m)^cause: ([^:\n]+)", printed))


CASES = {
    "swapped channels": lambda p: chw(unit(pillow(p)[..., ::-1])),
    "HWC against CHW": lambda p: unit(pillow(p)),
    "data type": lambda p: chw(unit(pillow(p))).astype(np.float16),
    "0-255 against 0-1": lambda p: chw(pillow(p).astype(np.float32)),
    "another mean and std": lambda p: chw((unit(pillow(p)) - MEAN) / STD),
    "a crop off by a pixel": lambda p: chw(unit(pillow(p, centre=int))),
    "a crop off by a pixel ": lambda p: chw(unit(pillow(p, shift=1))),
    "stretch against crop": lambda p: chw(unit(pillow(p, size=(224, 224)))),
    "stretch against crop ": lambda p: chw(unit(pillow(p, size=(256, 256)))),
    "another resize library": lambda p: chw(unit(opencv(p)[..., ::-1])),
    "another resize filter": lambda p: chw(unit(pillow(p, FILTERS.BICUBIC))),
    "another size before the crop": lambda p: chw(unit(pillow(p, side=232))),
    "EXIF rotation": lambda p: chw(unit(pillow(p, exif=True))),
    "HWC against CHW + swapped channels": lambda p: unit(pillow(p)[..., ::-1]),
    "EXIF rotation + data type": lambda p: chw(unit(pillow(p, exif=True))).astype("f8"),
    "0-255 against 0-1 + HWC against CHW + data type": pillow,
    "another mean and std + stretch against crop": lambda p: chw(
        pillow(p, size=(224, 224)) - np.float32([123.68, 116.78, 103.94])
    ),
    "another mean and std + data type": lambda p: chw((unit(pillow(p)) - MEAN) / STD).astype("f2"),
    "EXIF rotation + a crop off by a pixel + another resize library and filter": (
        lambda p: chw(unit(opencv(p, cv2.INTER_AREA, centre=int, exif=True)[..., ::-1]))
    ),
}


@pytest.mark.parametrize("expected", CASES)
def test_the_cause_is_named_and_the_recipe_reproduces_their_bytes(cli, expected):
    write_theirs(CASES[expected])
    printed = cli.refuses("diff", "ours", "theirs")
    assert causes(printed) == expected.strip().split(" + "), printed
    assert "byte for byte" in printed
    cli("bin", "data", "again", "-j1", "--recipe", printed.splitlines()[-1])
    assert read_tree("again/bin") == read_tree("theirs")


@pytest.mark.parametrize("name", ["rare1", "rare2"])
def test_a_cause_that_shows_on_one_image_in_many_is_found(cli, name):
    files = {f"usual{seed}.jpg": jpeg(seed, (40, 30)) for seed in range(60)}
    shutil.rmtree("data")
    cli("bin", write_tree("data", files | {f"{name}.jpg": jpeg(size=(259, 256))}), "ours")
    write_theirs(lambda p: unit(pillow(p, centre=int)))
    assert causes(cli.refuses("diff", "ours", "theirs")) == [
        "HWC against CHW",
        "a crop off by a pixel",
    ]


def test_a_mean_and_std_are_estimated(cli):
    write_theirs(lambda p: chw((pillow(p) / 255 - [0.41, 0.5, 0.372]) / 0.27).astype("f4"))
    printed = cli.refuses("diff", "ours", "theirs")
    assert "mean [0.41, 0.5, 0.372], std 0.27, on values of 0-1" in printed
    assert "to within" in printed


def test_constants_swapped_with_the_channels_are_one_cause(cli):
    cli("bin", "data", "ours", "--recipe", "torchvision")
    write_theirs(lambda p: chw((unit(pillow(p)) - MEAN) / STD)[::-1])
    printed = cli.refuses("diff", "ours", "theirs")
    assert causes(printed) == ["swapped channels"]
    assert "mean: [0.406, 0.456, 0.485]" in printed


def test_forgetting_to_divide_before_normalising(cli):
    cli("bin", "data", "ours", "--recipe", "torchvision")
    write_theirs(lambda p: chw((pillow(p).astype("f4") - MEAN) / STD))
    assert causes(cli.refuses("diff", "ours", "theirs")) == ["0-255 against 0-1"]


def test_rounding_alone(cli):
    write_theirs(lambda p: chw(pillow(p).astype("f4") * np.float32(1 / 255)))
    printed = cli.refuses("diff", "ours", "theirs")
    assert causes(printed) == ["the order or the precision of the arithmetic"]


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        (
            "{extends: yolo, size: 96}",
            "pad_value: 0, color: bgr",
            ["another padding", "swapped channels"],
        ),
        ("{extends: ppocr-rec}", "mean: 0.4", ["another mean and std"]),
        ("{extends: tresnet}", "size: 299", ["another size"]),
        ("{extends: aipp}", "color: bgr", ["swapped channels"]),
    ],
)
def test_other_recipes(cli, ours, theirs, expected):
    cli("bin", "data", "ours", "--recipe", ours)
    cli("bin", "data", "theirs", "--recipe", f"{ours[:-1]}, {theirs}}}")
    assert causes(cli.refuses("diff", "ours", "theirs")) == expected


@pytest.mark.parametrize(
    "script",
    [
        lambda p: chw(unit(pillow(p))) ** np.float32(1.1),
        lambda p: np.zeros((3, 224, 224), "f4"),
        lambda p: np.full((3, 224, 224), np.nan, "f4"),
        lambda p: np.zeros(0, "f4"),
        lambda p: chw(unit(pillow(p)[..., :: -1 if p.stem == "p1" else 1])),
    ],
    ids=["gamma", "zeros", "nan", "empty", "one file only"],
)
def test_it_does_not_guess(cli, script):
    write_theirs(script)
    printed = cli.refuses("diff", "ours", "theirs")
    assert "unexplained" in printed
    assert "\nsize: " in printed
    assert causes(printed) == []


def test_only_equal_folders_pass(cli):
    write_theirs(lambda p: chw(unit(pillow(p))))
    os.rename("theirs/p0.bin", "theirs/p0.jpg.bin")
    assert "equal: all 8 files" in cli("diff", "ours", "theirs")
    os.rename("theirs/p1.bin", "theirs/other.bin")
    printed = cli.refuses("diff", "ours", "theirs")
    assert "1 file missing from theirs: p1.jpg" in printed
    assert "1 file only in theirs: other.bin" in printed


def test_the_originals_may_be_moved_or_gone(cli):
    write_theirs(lambda p: unit(pillow(p, FILTERS.BICUBIC)))
    cli("bin", "data", "swapped", "--recipe", "{extends: torchvision, color: bgr}")
    shutil.make_archive("moved", "zip", "data")
    shutil.rmtree("data")
    assert "name the images with --source" in cli.refuses("diff", "ours", "theirs")
    assert len(causes(cli.refuses("diff", "ours", "theirs", "--source", "moved.zip"))) == 2
    assert causes(cli.refuses("diff", "ours", "swapped")) == [
        "another mean and std",
        "swapped channels",
    ]
