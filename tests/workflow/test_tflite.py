"""A TFLite model in its own env, and as the signature of a device's files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.files import jpeg, write_tree
from support.project import Project
from support.scoring import write_results
from support.small_models import tflite_model, tflite_tensor
from tensormill.exports.result import Export

pytestmark = pytest.mark.workflow
SHAPE = (1, 8, 8, 3)


def quantiser(scale, path):
    given = tflite_tensor("x", "float32", SHAPE)
    return tflite_model("QUANTIZE", given, tflite_tensor("y", "int8", SHAPE, scale, -128), path)


def test_a_devices_codes_are_compared_with_the_models_and_follow_their_signature(tmp_path):
    write_tree("data", {f"{seed}.jpg": jpeg(seed, (20, 16)) for seed in range(4)})
    quantiser(1 / 255, "model.tflite")
    signature = quantiser(1 / 255, "device.tflite")
    codes = {"dtype": "int8", "scale": 0.00392157, "zero_point": -128}
    common = {"images": "val/codes", "task": "tensors", "against": "model"}
    project = Project(tmp_path)
    project.configure(
        images={"val": {"source": "data", "labels": "none", "recipes": ["codes"], "shards": 1}},
        recipes={"codes": {"extends": "tresnet", "size": 8, "quantize": codes}},
        scores={
            "model": {"images": "val/codes", "task": "tensors", "tflite": "model.tflite"},
            "board": common | {"outputs": "npu", "signature": "device.tflite"},
        },
    )
    Path("npu").mkdir()
    project.run("prep_bin")
    export = Export(project.result(recipe="codes"))
    write_results(export, lambda sample, _: [np.moveaxis(export.tensors(sample)["input"], 0, 2)])

    def largest_error():
        record = json.loads(Path("results/scores/board/score.json").read_text())
        return record["against"]["max_error"]

    assert "it is dequantised to float32" in project.run("scores").output
    assert largest_error() == 0

    earlier = signature.stat()
    quantiser(2 / 255, "device.tflite")
    os.utime(signature, ns=(earlier.st_atime_ns, earlier.st_mtime_ns - 10**9))
    project.run("scores")
    assert largest_error() > 0.1
