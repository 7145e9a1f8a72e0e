"""Trained models give their known figures, through a runner and from a device's native files.

The figures were measured with each field's own scorer: see the README of the public data.
"""

import shutil
from pathlib import Path

import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

from support.scoring import export, score, write_results

PIXELS = "{steps: [%s, layout: hwc]}"


def native_outputs(model):
    """A function from a tensor to the model's outputs, as the runtime holds them."""
    if model.suffix == ".onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)
        return lambda tensor: session.run(None, {"images": tensor[None]})
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()

    def run(tensor):
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], tensor[None])
        interpreter.invoke()
        return [interpreter.get_tensor(out["index"]) for out in interpreter.get_output_details()]

    return run


@pytest.fixture
def both_ways(cli, public_data, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def measured(tensors, name, measure, **keys):
        model = public_data / "models" / name
        through_runner = score(cli, model, **keys)[measure]
        run = native_outputs(model)
        write_results(tensors, lambda sample, _: run(tensors.tensors(sample)["input"]))
        assert score(cli, signature=model, **keys)[measure] == pytest.approx(through_runner)
        return through_runner

    return measured


def test_yolox_nano(cli, public_data, both_ways):
    tensors = export(cli, public_data / "coco/val2017", "{extends: yolox, size: 416}")
    truth = public_data / "coco/instances_val2017.json"
    ap = both_ways(tensors, "yolox_nano.onnx", "ap", task="detection", head="yolox", truth=truth)
    assert ap == pytest.approx(0.3087, abs=5e-4)


def test_ssd_needs_no_head(cli, public_data, both_ways):
    recipe = PIXELS % "resize: {rule: stretch, size: 300}"
    tensors = export(cli, public_data / "coco/val2017", recipe)
    truth = public_data / "coco/instances_val2017.json"
    model = "ssd_mobilenet_v1_coco_quant.tflite"
    ap = both_ways(tensors, model, "ap", task="detection", truth=truth)
    assert ap == pytest.approx(0.2061, abs=5e-4)


def test_deeplabv3(cli, public_data, both_ways):
    truth = public_data / "coco/voc_masks"
    Path("photos").mkdir()
    for mask in truth.glob("*.png"):
        shutil.copy(public_data / f"coco/val2017/{mask.stem}.jpg", "photos")
    steps = "resize: {rule: fit, size: 513}, pad: {size: 513, anchor: top-left, value: 128}"
    tensors = export(cli, "photos", PIXELS % steps)
    model = "deeplabv3_mnv2_pascal_quant.tflite"
    miou = both_ways(tensors, model, "miou", task="segmentation", truth=truth, classes=21)
    assert miou == pytest.approx(0.3918, abs=5e-4)


def test_mobilenet_v2(cli, public_data, both_ways):
    recipe = PIXELS % "resize: {rule: short-side, size: 256}, crop: {size: 224}"
    labels = ("--labels", public_data / "photos.val_label.txt")
    tensors = export(cli, public_data / "photos", recipe, *labels)
    assert both_ways(tensors, "mobilenet_v2_1.0_224_quant.tflite", "top1_hits") == 177
