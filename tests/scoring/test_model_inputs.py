"""What a model is given, where it declares another type or layout than the export has.

The models hand their input back as floats, so the stored outputs show what they got.
"""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.files import jpeg, write_tree
from support.scoring import export
from support.small_models import onnx_model, tflite_model, tflite_tensor
from tensormill.core.errors import UserError
from tensormill.scoring.outputs import OutputsRecord, StoredOutputs
from tensormill.scoring.runners import RUNNERS
from tensormill.scoring.runners.base import ModelNeeds
from tensormill.scoring.runners.job import OutputsRequest, get_outputs
from tensormill.sources.limits import SourceLimits
from tensormill.sources.stage import stage

CHW, HWC = (1, 3, 8, 6), (1, 8, 6, 3)
UNIT = "{extends: tresnet, size: [8, 6]%s}"
PIXELS = UNIT % ", scale: 255, dtype: uint8"
INT8 = UNIT % ", quantize: {dtype: int8, scale: 0.00392157, zero_point: -128}"
SIGNED = UNIT % ", mean: 0.5, std: 0.5"
STEP = 1 / 255


@pytest.fixture
def exported(cli):
    write_tree("data", {f"{seed}.jpg": jpeg(seed, (9 + seed, 10)) for seed in range(3)})

    def tensors(recipe):
        made = export(cli, "data", recipe)
        return [made.tensors(sample)["input"] for sample in made.samples]

    return tensors


def onnx(dtype, shape, scale=None, zero_point=0):
    node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    constants = None
    if scale:
        node = helper.make_node("DequantizeLinear", ["x", "scale", "zero"], ["y"])
        constants = {"scale": np.float32(scale), "zero": np.array(zero_point, dtype)}
    return onnx_model([node], {"x": (dtype, shape)}, {"y": ("float32", shape)}, constants)


def tflite(dtype, shape, scale=None, zero_point=0):
    given = tflite_tensor("x", dtype, shape, scale, zero_point)
    made = tflite_tensor("y", "float32", shape)
    return tflite_model("DEQUANTIZE" if scale else "CAST", given, made)


def outputs_of(model, **keys):
    runner = RUNNERS[model.suffix[1:]]
    stage(model, Path("staged"), SourceLimits())
    request = OutputsRequest(
        runner=runner.Options(**{runner.name: str(model)}, **keys),
        needs=ModelNeeds(batch=2),
        max_entries=99,
        export=Path("out"),
        staged={runner.name: Path("staged")},
        result=Path("score"),
        out=Path("work"),
    )
    get_outputs(request)
    stored = StoredOutputs(Path("work"), OutputsRecord.read(Path("work")))
    return [stored.read(row)["y"][0] for row in range(3)]


@pytest.mark.parametrize("make", [onnx, tflite])
@pytest.mark.parametrize(
    ("recipe", "declared", "within", "said"),
    [
        (UNIT % "", ("float32", CHW), 0, None),
        (UNIT % "", ("float16", CHW), 3e-4, "converted to float16"),
        (UNIT % ", dtype: float16", ("float32", CHW), 3e-4, "converted to float32"),
        (UNIT % "", ("float32", HWC), 0, "channels are moved last"),
        (UNIT % ", layout: hwc", ("float32", CHW), 0, "channels are moved first"),
        (UNIT % "", ("int8", HWC, STEP, -128), 1e-6, "quantised with scale 0.00392156"),
        (UNIT % "", ("int16", CHW, 1e-4), 6e-5, "zero point 0"),
        (INT8, ("int8", CHW, STEP, -128), 1e-6, None),
        (INT8, ("uint8", CHW, 0.01, 20), 0.0051, "quantised again"),
        (INT8, ("float32", CHW), 1e-6, "dequantised to float32"),
        (PIXELS, ("uint8", CHW, STEP), 1e-6, None),
        (PIXELS, ("int8", CHW, STEP, -128), 1e-6, "128 is taken"),
    ],
)
def test_the_model_sees_the_recipes_values(exported, capfd, make, recipe, declared, within, said):
    values = np.array(exported(UNIT % ""))
    exported(recipe)
    seen = np.array(outputs_of(make(*declared)))
    if declared[1] == HWC:
        seen = seen.transpose(0, 3, 1, 2)
    assert np.abs(seen - values).max() <= within
    printed = capfd.readouterr().err
    assert said in printed if said else "converted" not in printed


def test_whole_floats_are_given_to_a_model_of_plain_pixels(exported):
    pixels = exported(UNIT % ", scale: 255")
    assert np.array_equal(outputs_of(onnx("uint8", CHW)), pixels)


@pytest.mark.parametrize(
    ("recipe", "declared", "message"),
    [
        (UNIT % ", scale: 255", ("uint8", CHW, 1 / 128, 128), "-1 to 0.992.* as plain uint8"),
        (SIGNED, ("int8", CHW, STEP, -128), "stand for 0 to 1, and the export's .* from -"),
        (UNIT % "", ("int8", CHW, 1, -128), "stand for 0 to 255"),
        (UNIT % "", ("uint8", CHW), "does not fit uint8"),
        (UNIT % ", scale: 255, std: 0.001", ("float16", CHW), "does not fit float16"),
        (PIXELS, ("float32", CHW), "Nothing says what values its uint8 stands for"),
        (PIXELS, ("int8", CHW, 0.0187, -14), "Nothing says"),
        (UNIT % "", ("float32", (1, 6, 8, 3)), "takes float32 6x8x3, but out holds float32 3x8x6"),
        ("{extends: tresnet, size: [8, 4]}", ("float32", (1, 8, 4, 3)), "a recipe that fits it"),
    ],
)
def test_a_conversion_that_may_be_wrong_is_refused(exported, recipe, declared, message):
    exported(recipe)
    with pytest.raises(UserError, match=message):
        outputs_of(onnx(*declared))


@pytest.mark.parametrize("batch", [None, 2])
def test_a_tflite_model_follows_the_sizes_of_the_tensors(exported, batch):
    tensors = exported("{steps: [cast: float32, layout: hwc]}")
    seen = outputs_of(tflite("float32", (-1, -1, -1, 3)), batch=batch)
    assert all(map(np.array_equal, seen, tensors))


def test_a_model_for_an_accelerator_points_to_signature(exported, cli):
    exported(UNIT % "")
    given = tflite_tensor("x", "float32", CHW)
    model = tflite_model("edgetpu-custom-op", given, tflite_tensor("y", "float32", (1, 5)))
    said = cli.refuses("score", "out", model, "--task", "tensors", "--against", model)
    assert re.search("does not load in LiteRT .*edgetpu-custom-op.*`signature`", said)


def test_a_missing_head_is_noticed_before_the_model_runs(exported, cli):
    exported(UNIT % "")
    model = onnx("float32", (1, 99))  # which would be refused as soon as it was loaded
    said = cli.refuses("score", "out", model, "--task", "detection", "--truth", "data")
    assert "Give it a --head: boxes" in said


@pytest.mark.parametrize("results", [["m.tflite"], ["data", "--signature", "m.tflite"]])
def test_the_command_names_the_package_that_a_model_needs(exported, cli, monkeypatch, results):
    exported(UNIT % "")
    tflite("float32", CHW)
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "`pip install ai-edge-litert`" in cli.refuses("score", "out", *results)
