import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, by_pycocotools, scene_device
from support.scoring import export, last_score, refusal, score, write_results
from tensormill.scoring.tasks.average_precision import COCO_MEASURES


@pytest.fixture
def device(cli):
    return scene_device(cli)


@pytest.mark.parametrize(
    ("recipe", "form"),
    [
        ("{steps: [{resize: {rule: short-side, size: 40, longest: 66}}, {layout: chw}]}", "bin"),
        ("{extends: yolo, size: 64}", "npy"),
    ],
)
def test_detrs_real_outputs_give_the_published_ap(cli, public_data, recipe, form):
    outputs = np.load(public_data / "coco/detr_outputs.npz")
    tensors = export(cli, public_data / "coco/val2017", recipe)
    write_results(tensors, lambda one, _: [outputs[f"{one.stem}_{n}"] for n in (0, 1)], form)
    truth = public_data / "coco/instances_val2017.json"
    found = score(cli, task="detection", head="detr", truth=truth)
    expected = [0.46976, 0.66958, 0.49609, 0.21881, 0.5066, 0.71418]
    assert [found[name] for name in COCO_MEASURES[:6]] == pytest.approx(expected, abs=1e-5)
    assert [found[name] for name in COCO_MEASURES] == by_pycocotools(truth)
    assert (found["count"], found["settings"]["class_ids"]) == (80, "ids")


def ssd(objects):
    rows, shares = made.padded_rows(objects, 8732), np.zeros((8732, 6), np.float32)
    shares[:, 0] = 1
    for row, (label, *_) in enumerate(objects):
        shares[row, [0, label + 1]] = 0.1, 0.9
    return [rows[:, :4] / made.SIDE, shares]


def tensorflow_ssd(objects):
    rows = made.padded_rows(objects, 10)
    rows[5] = 9, 9, 50, 50, 0.99, 0  # past the count
    return [rows[:, [1, 0, 3, 2]] / made.SIDE, rows[:, 5], rows[:, 4], np.float32([len(objects)])]


def columns(objects, *parts):
    rows = made.padded_rows(objects)
    return [rows[:, 5].astype(one) if isinstance(one, str) else rows[:, one] for one in parts]


BOX = slice(4)
ENCODINGS = {
    "rows": ("boxes", lambda o: [made.padded_rows(o)], ["bin", "npy"], {}),
    "rows of any number": ("boxes", lambda o: [made.padded_rows(o, 2)], ["npy"], {}),
    "mmdet": ("boxes", lambda o: columns(o, slice(5), "i8"), ["bin", "npy", "txt"], {}),
    "detectron2": ("boxes", lambda o: columns(o, BOX, "i8", 4), ["bin", "npy"], {}),
    "int32": (
        "boxes",
        lambda o: columns(o, BOX, 4, "i4"),
        ["bin"],
        {"roles": ["boxes", "scores", "labels"]},
    ),
    "ssd": ("boxes", ssd, ["bin", "npy"], {}),
    "tensorflow": (
        "boxes",
        tensorflow_ssd,
        ["npy"],
        {"roles": ["boxes", "labels", "scores", "count"]}
        | {"box_format": "yxyx", "box_units": "fractions"},
    ),
}


@pytest.mark.parametrize("name", ENCODINGS)
def test_each_head_gives_back_the_objects_that_were_encoded(cli, device, name):
    head, encode, forms, keys = ENCODINGS[name]
    for form in forms:
        device(encode, form)
        assert score(cli, **DETECT, head=head, **keys)["ap"] == pytest.approx(1)
        assert_same_boxes(device.objects)


@pytest.mark.parametrize(
    ("head", "encode", "message"),
    [
        ("boxes", lambda o: columns(o, BOX, 4, "i4"), "Say which with `shapes`"),
        ("boxes", lambda o: [made.padded_rows(o, 20)], "20x6 float32 or 40x6 float16"),
    ],
)
def test_results_that_fit_several_forms_or_none_are_refused(cli, device, head, encode, message):
    device(encode)
    assert message in refusal(cli, **DETECT, head=head)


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
