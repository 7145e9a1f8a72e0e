"""The step `quantize`, against ONNX Runtime's and LiteRT's own operators."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from onnx import helper

import tensormill
from support.files import jpeg, read_tree, write_tree
from support.scoring import export
from support.small_models import onnx_model, tflite_model, tflite_tensor
from tensormill.images.pixel_view import PixelView
from tensormill.recipes.steps import Quantize
from tensormill.reports.drawing import tensor_pixels

UNIT_INT8 = "{dtype: int8, scale: 0.00392157, zero_point: -128}"
CODES = [("int8", 0.25, -3), ("uint8", 0.0186, 114), ("int16", 0.001, 0), ("uint16", 0.5, 32768)]


@pytest.fixture
def photos():
    return write_tree("data", {f"p{seed}.jpg": jpeg(seed, (60 + seed, 47)) for seed in range(4)})


def hard_values(scale):
    """Ties, values beyond both ends, and ordinary ones."""
    ties = (np.arange(-300, 300) + 0.5) * scale
    ordinary = np.random.default_rng(0).normal(0, 100 * scale, 5000)
    return np.concatenate([ties, ordinary, [-1e5 * scale, 1e5 * scale]]).astype(np.float32)


@pytest.mark.parametrize(("dtype", "scale", "zero_point"), CODES)
def test_codes_equal_those_of_quantize_linear(dtype, scale, zero_point):
    values = hard_values(scale)
    model = onnx_model(
        [helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["y"])],
        {"x": ("float32", values.shape)},
        {"y": (dtype, values.shape)},
        {"scale": np.float32(scale), "zero": np.array(zero_point, dtype)},
    )
    [theirs] = onnxruntime.InferenceSession(model).run(None, {"x": values})
    ours = Quantize(dtype, scale, zero_point).compute(values)
    assert (ours.dtype, ours.tobytes()) == (theirs.dtype, theirs.tobytes())


@pytest.mark.parametrize(("dtype", "scale", "zero_point"), CODES[:3])
def test_half_away_equals_tflites_reference_kernel(dtype, scale, zero_point):
    values = hard_values(scale)
    model = tflite_model(
        "QUANTIZE",
        tflite_tensor("x", "float32", values.shape),
        tflite_tensor("y", dtype, values.shape, scale, zero_point),
    )
    interpreter = Interpreter(str(model), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, values)
    interpreter.invoke()
    ours = Quantize(dtype, scale, zero_point, "half-away").compute(values)
    assert np.array_equal(ours, interpreter.get_tensor(1))


@pytest.mark.parametrize("start", ["torchvision", "mmdet"])  # by a lookup table, and from floats
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -14), ("uint16", 114)])
def test_an_export_holds_the_codes_of_the_float_one(cli, photos, start, dtype, zero_point):
    plain = PixelView(export(cli, photos, f"{{extends: {start}, size: 32}}"))
    floats = [plain.tensor(sample) for sample in plain.export.samples]
    pictures = [tensor_pixels(plain, sample) for sample in plain.export.samples]
    keys = {"dtype": dtype, "scale": 0.0187, "zero_point": zero_point}
    recipe = {"extends": start, "size": 32, "quantize": keys}
    view = PixelView(export(cli, photos, json.dumps(recipe)))

    assert keys.items() <= view.export.image_format.items()
    assert view.model_values.is_near(plain.values, levels=0.001)
    for sample, values, picture in zip(view.export.samples, floats, pictures, strict=True):
        codes = view.tensor(sample)
        assert codes.dtype == dtype
        assert np.array_equal(codes, np.rint(values / np.float32(0.0187)) + zero_point)
        assert np.abs(tensor_pixels(view, sample).astype(int) - picture).max() <= 1
        assert np.array_equal(tensormill.prepare(recipe, photos / sample.source), codes)
    assert np.array_equal(tensormill.open_export("out")[-1].array, codes)


def test_a_quantised_recipe_can_be_changed_again(photos):
    Path("config.yaml").write_text(
        f"recipes: {{q: {{extends: tresnet, size: 8, quantize: {UNIT_INT8}}}}}"
    )

    def made(**changes):
        return tensormill.prepare(
            {"extends": "q", **changes}, photos / "p0.jpg", config="config.yaml"
        )

    floats = made(dtype="float32")
    assert np.array_equal(made(), np.rint(floats * 255) - 128)
    assert made(size=12, layout="hwc").shape == (12, 12, 3)
    pixels = made(size=8, scale=255, quantize={"dtype": "uint8", "scale": 1})
    assert np.array_equal(pixels, np.rint(floats * 255))


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (f"extends: yolox, quantize: {UNIT_INT8}", "stand for 0 to 1, but .* from 0 to 255"),
        (f"extends: inception, quantize: {UNIT_INT8}", "the values run from -1 to 1"),
        ("extends: yolo, quantize: {dtype: uint8, scale: 1}", "stand for 0 to 255, but"),
        ("extends: yolo, quantize: {dtype: uint8, scale: 0}", "`scale` must be above 0"),
        ("extends: yolo, quantize: {dtype: uint8, scale: 0.01, zero_point: -9}", "QNN's offset"),
        ("extends: yolo, dtype: int8", "int8 needs a scale"),
        (f"extends: yolo, dtype: uint8, quantize: {UNIT_INT8}", "has its own dtype"),
        ("extends: aipp, quantize: {dtype: uint8, scale: 1}", "for plain pixels"),
        ("steps: [quantize: {dtype: uint8, scale: 1}, cast: float32, layout: chw]", "right before"),
    ],
)
def test_what_would_ruin_the_values_is_refused(cli, photos, recipe, message):
    assert re.search(message, cli.refuses("bin", photos, "out", "--recipe", f"{{{recipe}}}"))


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        ("color: bgr, quantize: {dtype: int8, scale: 0.009, zero_point: -9}", "swapped channels"),
        ("quantize: {dtype: int8, scale: 0.009, zero_point: -9, rounding: truncate}", "rounding"),
        ("mean: 0.3, quantize: {dtype: int8, scale: 0.009, zero_point: -9}", "another mean"),
        ("layout: chw", "data type"),
    ],
)
def test_diff_explains_codes(cli, photos, theirs, cause):
    start = "extends: inception, size: 32"
    export(cli, photos, f"{{{start}, quantize: {{dtype: int8, scale: 0.009, zero_point: -9}}}}")
    cli("bin", photos, "theirs", "-j1", "--recipe", f"{{{start}, {theirs}}}")
    printed = cli.refuses("diff", "out", "theirs/bin")
    [found] = re.findall(r"(?m)^cause: (.*)", printed)
    assert found.startswith(cause)
    cli("bin", photos, "again", "-j1", "--recipe", printed.splitlines()[-1])
    assert read_tree("again/bin") == read_tree("theirs/bin")
