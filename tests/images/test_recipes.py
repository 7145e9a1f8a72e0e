import io
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from support.files import encoded, noise, read_table, write_tree
from tensormill.config.load import check_config
from tensormill.config.recipes import recipe_spec
from tensormill.config.yaml_file import parse_yaml
from tensormill.core.errors import UserError
from tensormill.image_io.limits import UnusableImageError
from tensormill.recipes.apply import apply
from tensormill.recipes.check import check
from tensormill.recipes.presets import PRESETS
from tensormill.recipes.resolve import resolve
from tensormill.recipes.steps import step_lines

IMAGE = noise(size=(60, 45))


def recipe(text, **others):
    recipes = {name: parse_yaml(value, name) for name, value in {"r": text, **others}.items()}
    return resolve(recipe_spec("r", check_config({"recipes": recipes}, "config").recipes))


def tensor(text, image=IMAGE):
    return apply(recipe(text), io.BytesIO(encoded(image, "PNG")), 10**8).tensor


def test_the_listing_can_be_pasted_as_recipes(cli):
    listed = yaml.safe_load(cli("recipes"))
    assert {name: recipe(json.dumps(steps)) for name, steps in listed.items()} == {
        name: preset.recipe for name, preset in PRESETS.items()
    }


def test_the_listing_has_this_directorys_recipes(cli):
    Path("config.yaml").write_text("recipes: {big: {extends: tresnet, size: 448}, r: {timm: x}}")
    assert "big:  # float32 3x448x448 RGB" in cli("recipes", "big", "r")
    assert "Did you mean 'yolo'?" in cli.refuses("recipes", "yollo")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{extends: tresnet, size: 448}", ["short-side, size: 512,", "crop: {size: 448,"]),
        ("{extends: tresnet, size: [112, 224]}", ["cover, size: [128, 256],"]),
        ("{extends: tresnet, resize: 232, filter: bicubic}", ["size: 232, filter: bicubic"]),
        (
            "{extends: yolo, size: 416, pad_value: 0}",
            ["size: 416, filter", "416, anchor: center, value: 0"],
        ),
        ("{extends: inception, mean: 0.4}", ["divide: 255\nsubtract: 0.4\ndivide: 0.5\nlayout"]),
        ("{extends: tresnet, std: 0.5}", ["divide: 255\ndivide: 0.5\nlayout"]),
        ("{extends: mmdet, std: 64}", ["103.53]\nmultiply: 0.015625\npad"]),
        ("{extends: mlperf-resnet50, std: 2}", ["103.94]\ndivide: 2\nlayout"]),
        ("{extends: torchvision, scale: 255, mean: 128}", ["float32\nsubtract: 128\nlayout"]),
        ("{extends: torchvision, scale: 255, dtype: uint8}", ["cast: uint8\nlayout"]),
        ("{extends: torchvision, dtype: float16, layout: HWC}", ["cast: float16\nlayout: hwc"]),
        ("{extends: aipp, size: 512, mean: 0.5}", ["aipp: {crop: 448, mean: 0.5,"]),
    ],
)
def test_extends(text, expected):
    lines = "\n".join(step_lines(recipe(text)))
    assert [part for part in expected if part not in lines] == []


def test_extends_reaches_a_preset_and_follows_a_chain():
    normalised = "{extends: tresnet, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}"
    assert recipe(normalised) == PRESETS["torchvision"].recipe
    chained = recipe("{extends: base, size: 448}", base=normalised)
    assert chained == recipe("{extends: torchvision, size: 448}")


def test_arithmetic_keeps_its_order_and_precision():
    pixels = np.asarray(IMAGE)
    results = [
        tensor(f"steps: [{steps}, layout: hwc]").tobytes()
        for steps in (
            "cast: float32, divide: 255",
            f"cast: float32, multiply: {1 / 255}",
            "cast: float16, subtract: 123.68",
            "cast: float64, subtract: 123.68, cast: float16",
        )
    ]
    assert results == [
        (pixels.astype("f4") / np.float32(255)).tobytes(),
        (pixels.astype("f4") * np.float32(1 / 255)).tobytes(),
        (pixels.astype("f2") - np.float16(123.68)).tobytes(),
        (pixels - 123.68).astype("f2").tobytes(),
    ]
    assert len(set(results)) == 4


def test_colours_and_padding_before_or_after_normalising():
    pixels = np.asarray(IMAGE)
    assert np.array_equal(tensor("steps: [decode: {color: bgr}, layout: hwc]"), pixels[..., ::-1])
    assert np.array_equal(
        tensor("steps: [decode: {color: grey}, layout: chw]")[0], IMAGE.convert("L")
    )
    pad, shift = "pad: {multiple: 32, anchor: top-left, value: [1, 2, 3]}", "cast: float32, add: 5"
    before = tensor(f"steps: [{pad}, {shift}, layout: hwc]")
    after = tensor(f"steps: [{shift}, {pad}, layout: hwc]")
    assert before.shape == after.shape == (64, 64, 3)
    assert (before[-1, -1].tolist(), after[-1, -1].tolist()) == ([6, 7, 8], [1, 2, 3])
    assert np.array_equal(after[:45, :60], pixels + 5.0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{extends: tresnt}", "recipes.r: there is no recipe 'tresnt'. Did you mean 'tresnet'?"),
        ("{extends: r}", "circle: r -> r"),
        ("{size: 3}", "exactly one of extends, timm, huggingface, vocab, python and steps"),
        ("{extends: tresnet, sise: 3}", "recipes.r.sise: unknown key. Did you mean 'size'?"),
        ("{extends: tresnet, size: big}", "recipes.r.size: expected a whole number"),
        ("{extends: tresnet, size: 32x320}", "write [HEIGHT, WIDTH]"),
        ("{extends: tresnet, size: 0}", "greater than or equal to 1"),
        ("{extends: tresnet, resize: 200}", "crop: 224x224 is more than the 200x200"),
        ("{extends: tresnet, filter: area}", "pillow has no area filter"),
        ("{extends: tresnet, mean: [123, 116, 103]}", "divide yours by 255"),
        ("{extends: mmdet, mean: 0.5}", "multiply yours by 255"),
        ("{extends: tresnet, mean: [0.5, 0.5]}", "give one value or 3"),
        ("{extends: tresnet, mean: nan}", "finite"),
        ("{extends: tresnet, std: 0}", "std: must be above 0"),
        ("{extends: torchvision, color: grey}", "give one value or 1"),
        ("{extends: torchvision, dtype: uint8}", "do not fit uint8"),
        ("{extends: tresnet, dtype: uint8}", "uint8 would leave almost nothing"),
        ("{extends: tresnet, pad_value: 1}", "no pad step"),
        ("{extends: tresnet, crop_pct: 0.9}", "for timm recipes"),
        ("{extends: aipp, layout: chw}", "the chip takes uint8 HWC"),
        ("{timm: resnet18, filter: area}", "pillow has no area filter"),
        ("steps: [cast: float32]", "end the steps with one `layout"),
        ("steps: [divide: 255, layout: chw]", "put `cast: float32` before it"),
        ("steps: [cast: float16, multiply: 300, layout: chw]", "do not fit float16"),
        ("steps: [cast: float16, divide: 1e-9, layout: chw]", "a value is 0 in float16"),
        ("steps: [{cast: float32, layout: chw}]", "steps[0]: a step is one operation"),
        ("steps: [resise: {}, layout: chw]", "Did you mean 'resize'?"),
        ("steps: [pad: {}, layout: chw]", "give a size or a multiple"),
        ("steps: [pad: {size: 9, value: -1}, layout: chw]", "whole and from 0 to 255"),
        ("steps: [resize: {rule: fit, size: 9}, crop: {size: 9}, layout: chw]", "or pad first"),
        ("steps: [cast: float32, resize: {rule: fit, size: 9}, layout: chw]", "cannot resize"),
    ],
)
def test_an_impossible_recipe_is_refused_with_the_config(text, message):
    with pytest.raises(UserError) as error:
        recipe(text)
    assert message in str(error.value)
    assert "\n" not in str(error.value)


def test_a_preset_cannot_be_redefined():
    with pytest.raises(UserError, match="a preset has this name"):
        check_config({"recipes": {"yolo": {"extends": "tresnet"}}}, "config")


SIDE = st.integers(1, 40)
SIZE = SIDE | st.lists(SIDE, min_size=2, max_size=2)
ROUNDING = st.sampled_from(["floor", "half-even", "half-up", "ceil"])
STEP = st.one_of(
    st.fixed_dictionaries({"resize": st.fixed_dictionaries({
        "rule": st.sampled_from(["stretch", "short-side", "fit", "cover", "height"]),
        "size": SIZE,
        "rounding": ROUNDING,
        "divide": st.booleans(),
        "library": st.sampled_from(["pillow", "opencv"]),
    })}),
    st.fixed_dictionaries({"crop": st.fixed_dictionaries({"size": SIZE, "rounding": ROUNDING})}),
    st.fixed_dictionaries({"pad": st.dictionaries(st.sampled_from(["size", "multiple"]), SIDE)}),
    st.fixed_dictionaries({"cast": st.sampled_from(["float32", "float16", "uint8"])}),
    st.dictionaries(st.sampled_from(["subtract", "divide"]), SIDE, min_size=1, max_size=1),
)  # fmt: skip


@settings(max_examples=500)
@given(st.lists(STEP, max_size=4), st.sampled_from(["rgb", "bgr", "grey"]), SIDE, SIDE)
def test_an_accepted_recipe_gives_what_was_foretold(steps, color, width, height):
    try:
        made = recipe(
            json.dumps({"steps": [{"decode": {"color": color}}, *steps, {"layout": "chw"}]})
        )
        result = apply(made, io.BytesIO(encoded(noise(size=(width, height)), "BMP")), 10**8)
    except UserError:
        return
    except UnusableImageError:
        names = [name for step in steps for name in step]
        assert "resize" not in names[: names.index("crop")], "a resize should settle the size"
        return
    kind = check(made)
    assert result.tensor.shape == kind.shape(kind.size or result.size)
    assert (result.tensor.dtype, result.tensor.nbytes) == (kind.dtype, kind.bytes(result.size))


@pytest.mark.parametrize("name", ["tresnet", "yolo", "mmdet", "ppocr-rec"])
def test_samples_tsv_maps_a_box_back(cli, name):
    boxes = {(900, 300): (400, 100, 520, 190), (310, 720): (100, 300, 220, 430)}
    for size, box in boxes.items():
        image = Image.new("RGB", size)
        image.paste("white", box)
        write_tree("data", {f"{size[0]}.png": encoded(image, "PNG")})
    cli("bin", "data", "out", "--recipe", name)

    for text_row in read_table("out/samples.tsv"):
        row = {key: float(text_row[key]) for key in list(text_row)[4:16]}
        shape = (3, int(row["tensor_height"]), int(row["tensor_width"]))
        plane = np.fromfile(f"out/bin/{text_row['bin']}", "<f4").reshape(shape)[0]
        ys, xs = np.nonzero(plane > plane.min() + 0.7 * np.ptp(plane))
        left, right = (
            (x - row["pad_left"] + row["crop_left"]) / row["scale_x"]
            for x in (xs.min(), xs.max() + 1)
        )
        top, bottom = (
            (y - row["pad_top"] + row["crop_top"]) / row["scale_y"]
            for y in (ys.min(), ys.max() + 1)
        )
        one_pixel = 1 / min(row["scale_x"], 1)
        expected = boxes[row["width"], row["height"]]
        assert (left, top, right, bottom) == pytest.approx(expected, abs=one_pixel)
        if name != "tresnet":
            filled = row["pad_left"] + row["width"] * row["scale_x"] + row["pad_right"]
            assert filled == pytest.approx(row["tensor_width"])
