import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, scene_device
from support.scoring import refusal, score
from tensormill.scoring.heads.detector import nms


@pytest.fixture
def device(cli):
    return scene_device(cli)


def split(levels, *ends):
    return [part for level in levels for part in np.split(level, ends)]


def with_sigmoid(levels, start=0):
    return [np.concatenate([one[:start], 1 / (1 + np.exp(-one[start:]))]) for one in levels]


def v5_maps(objects):
    return [np.moveaxis(one, 3, 1).reshape(-1, *one.shape[1:3]) for one in made.v5_levels(objects)]


ENCODINGS = {
    "v5": ("yolov5", lambda o: [made.table(o, 1, 3)], ["bin", "npy"], {}),
    "v5 anchors first": ("yolov5", made.v5_levels, ["npy"], {}),
    "v5 maps": ("yolov5", v5_maps, ["npy"], {}),
    "v5 as RKNN": ("yolov5", lambda o: with_sigmoid(v5_maps(o))[::-1], ["npy"], {}),
    "v5 stated": ("yolov5", v5_maps, ["bin"], {"shapes": ["30x16x16", "30x8x8", "30x4x4"]}),
    "v8": ("yolov8", lambda o: [made.table(o, 0).T], ["bin", "npy", "txt"], {}),
    "v8 turned": ("yolov8", lambda o: [made.table(o, 0)], ["npy"], {}),
    "v8 half": ("yolov8", lambda o: [made.table(o, 0).T.astype("f2")], ["bin"], {}),
    "v8 levels": ("yolov8", made.v8_levels, ["bin", "npy"], {}),
    "v8 apart": ("yolov8", lambda o: split(with_sigmoid(made.v8_levels(o), 64), 64), ["bin"], {}),
    "v8 hwc": ("yolov8", lambda o: [np.moveaxis(a, 0, 2) for a in made.v8_levels(o)], ["npy"], {}),
    "yolox": ("yolox", lambda o: [made.table(o, 1)], ["bin"], {}),
    "yolox undecoded": ("yolox", lambda o: [made.yolox_table(o)], ["bin", "npy"], {}),
    "yolox nine": ("yolox", lambda o: split(made.yolox_levels(o), 4, 5), ["bin", "npy"], {}),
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
        (
            "yolov5",
            v5_maps,
            "may be 30x16x16 float32 + 30x8x8 float32 + 30x4x4 float32 or 3x16x16x10",
        ),
        ("yolov8", lambda o: [np.zeros(1001, "f4")], "cannot be YOLOv8's outputs"),
        ("yolov8", lambda o: [made.table(o, 1).T], "the model has 6 classes"),
    ],
)
def test_results_that_fit_several_forms_or_none_are_refused(cli, device, head, encode, message):
    device(encode)
    assert message in refusal(
        cli, **DETECT, head=head, **{"dtype": "float32"} if "6 c" in message else {}
    )


def test_thresholds_are_used_and_recorded(cli, device):
    device(lambda objects: [made.table(objects, 0).T])
    usual = score(cli, **DETECT, head="yolov8")["settings"]
    assert [usual[key] for key in ("confidence", "nms_iou", "max_boxes")] == [0.001, 0.7, 300]
    for keys, boxes in (({"nms_iou": 1}, 24), ({"confidence": 0.7}, 6), ({"max_boxes": 1}, 6)):
        assert keys.items() <= score(cli, **DETECT, head="yolov8", **keys)["settings"].items()
        assert len(json.loads(Path("score/coco_results.json").read_text())) == boxes


@given(
    st.integers(0, 900), st.integers(1, 3), st.floats(0, 1), st.integers(1, 600), st.integers(0, 99)
)
def test_suppression_equals_the_greedy_loop(count, classes, iou, most, seed):
    chance = np.random.default_rng(seed)
    starts = chance.integers(0, 60, (count, 2))
    boxes = np.hstack([starts, starts + chance.integers(1, 30, (count, 2))]).astype(float)
    scores, labels = chance.integers(0, 50, count) / 50, chance.integers(0, classes, count)
    kept = []
    for row in sorted(range(count), key=lambda row: -scores[row]):
        rivals = boxes[[one for one in kept if labels[one] == labels[row]]]
        sides = np.minimum(rivals[:, 2:], boxes[row, 2:]) - np.maximum(
            rivals[:, :2], boxes[row, :2]
        )
        both = sides.clip(0).prod(axis=1)
        areas = (rivals[:, 2:] - rivals[:, :2]).prod(axis=1) + (
            boxes[row, 2:] - boxes[row, :2]
        ).prod()
        if not (both / (areas - both) > iou).any():
            kept.append(row)
    assert nms(boxes, scores, labels, iou, most).tolist() == kept[:most]
