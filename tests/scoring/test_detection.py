import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, by_pycocotools, scene_device
from support.scenarios import box_heads
from support.scoring import export, last_score, refusal, score, write_results
from tensormill.scoring.tasks.average_precision import COCO_MEASURES


@pytest.fixture
def device(cli):
    return scene_device(cli)


def ssd(objects):
    rows, shares = made.padded_rows(objects, 8732), np.zeros((8732, 6), np.float32)
    shares[:, 0] = 1
    for row, (label, *_) in enumerate(objects):
        shares[row, [0, label + 1]] = 0.1, 0.9
    return [rows[:, :4] / made.SIDE, shares]


def ssd_logits(objects):
    boxes, shares = ssd(objects)
    return [np.log(shares + 1e-6) + 5, boxes]


def without_background(objects):
    """Boxes in pixels and a sigmoid for each class."""
    boxes, shares = ssd(objects)
    return [boxes * made.SIDE, shares[:, 1:]]


def seeded(encode):
    return lambda objects: encode(objects, np.random.default_rng(0))


def columns(objects, *parts):
    rows = made.padded_rows(objects)
    return [rows[:, 5].astype(one) if isinstance(one, str) else rows[:, one] for one in parts]


BOX = slice(4)
ENCODINGS = {
    "rows": ("boxes", lambda o: [made.padded_rows(o)], ["bin", "npy"], {}),
    "rows of any number": ("boxes", lambda o: [made.padded_rows(o, 2)], ["npy"], {}),
    "mmdet": ("boxes", lambda o: columns(o, slice(5), "i8"), ["bin", "npy", "txt"], {}),
    "detectron2": ("boxes", lambda o: columns(o, BOX, "i8", 4), ["bin", "npy"], {}),
    "int32": ("boxes", lambda o: columns(o, BOX, 4, "i4"), ["bin"], {}),
    "few rows": ("boxes", lambda o: [made.padded_rows(o, 20)], ["bin"], {}),
    "turned rows": ("boxes", lambda o: [made.padded_rows(o).T], ["bin", "npy"], {}),
    "ssd": ("boxes", ssd, ["bin", "npy"], {}),
    "ssd's logits": ("boxes", ssd_logits, ["bin"], {}),
    "ssd past 1": ("boxes", lambda o: [ssd(o)[0], ssd(o)[1] * 1.0009], ["npy"], {}),
    "no background": ("boxes", without_background, ["bin", "npy"], {}),
    "float labels": ("boxes", lambda o: columns(o, BOX, 4, "f4"), ["npy"], {}),
    "tf1": ("boxes", seeded(box_heads.tflite_tf1), ["bin", "npy", "txt"], {}),
    "tf2": ("boxes", seeded(box_heads.tflite_tf2), ["bin", "npy"], {}),
    "tensorrt": ("boxes", seeded(box_heads.tensorrt), ["bin", "npy"], {}),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_head_gives_back_the_objects_that_were_encoded(cli, device, name):
    head, encode, forms, keys = ENCODINGS[name]
    for form in forms:
        device(encode, form)
        assert score(cli, **DETECT, head=head, **keys)["ap"] == pytest.approx(1)
        assert_same_boxes(device.objects)


def test_masks_are_pasted_and_scored_as_pycocotools_does(cli, device):
    def outputs(objects):
        masks = np.zeros((100, 5, 28, 28), np.float32)
        for row, (label, *_) in enumerate(objects):
            masks[row, label, : 28 - 8 * row] = 1
        return [*columns(objects, BOX, 4, "i8"), masks]

    device(outputs)
    found = score(cli, **DETECT, head="boxes")
    assert (found["ap"], found["mask_ap50"]) == pytest.approx((1, 1))
    assert 0.6 < found["mask_ap"] < 0.9
    assert [found[f"mask_{name}"] for name in COCO_MEASURES] == by_pycocotools("truth.json", "segm")


def test_boxes_from_overlapping_windows_are_joined(cli):
    objects = made.scenes()
    tensors = export(cli, "data", "{steps: [{windows: {size: 140, stride: 40}}, {layout: chw}]}")

    def whole_ones(sample, frame):
        moved = [
            (k, *np.add(box, [frame.left, frame.top] * 2)) for k, *box in objects[sample.source]
        ]
        rows = [(*box, 0.9, k) for k, *box in moved if 0 <= min(box) <= max(box) <= 140]
        return [np.float32(rows).reshape(-1, 6)]

    write_results(tensors, whole_ones, "npy")
    assert score(cli, **DETECT, head="boxes")["ap"] == pytest.approx(1)
    assert len(json.loads(Path("score/coco_results.json").read_text())) == 12


def test_a_python_head_gets_our_geometry_and_measures(cli, device):
    device(lambda objects: [made.padded_rows(objects, 2)[:, ::-1]])
    code = "def decode(outputs):\n    rows = outputs['0'][:, ::-1]\n"
    code += "    return {'boxes': rows[:, :4], 'scores': rows[:, 4], 'labels': rows[:, 5]}\n"
    Path("post.py").write_text(code)
    assert score(cli, **DETECT, head="post.py:decode", shapes="2x6")["ap"] == pytest.approx(1)
    message = refusal(cli, **DETECT, head="post.py:decode", shapes=[12])
    assert re.search("post.py, line 2.*: IndexError", message)
    assert "Did you mean 'decode'?" in refusal(cli, **DETECT, head="post.py:decoder")
    assert last_score()["ap"] == pytest.approx(1)


def test_tflites_trained_ssd_needs_no_key_through_the_runner_or_from_its_files(cli, public_data):
    from ai_edge_litert.interpreter import Interpreter

    model = public_data / "models/ssd_mobilenet_v1_coco_quant.tflite"
    recipe = "{steps: [{resize: {rule: stretch, size: 300}}, {layout: hwc}]}"
    tensors = export(cli, public_data / "coco/val2017", recipe)
    keys = {"task": "detection", "truth": public_data / "coco/instances_val2017.json"}
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()

    def in_tf2s_order(sample, _):
        [pixels] = tensors.tensors(sample).values()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels[None])
        interpreter.invoke()
        details = interpreter.get_output_details()
        return [interpreter.get_tensor(details[number]["index"]) for number in (2, 0, 3, 1)]

    write_results(tensors, in_tf2s_order)
    for outputs in (model, "npu"):
        found = score(cli, outputs, **keys, head="boxes")
        assert found["ap"] == pytest.approx(0.2061, abs=1e-4)
