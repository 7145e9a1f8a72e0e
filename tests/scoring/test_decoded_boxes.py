"""Detectors as projects export them: told the image's size, split, or with rows of their own."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, scene_device
from support.files import jpeg, write_tree
from support.scoring import export, score, write_results
from support.small_models import onnx_model
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.box_values import are_in_original
from tensormill.scoring.model_files import read_model_file
from tensormill.scoring.runners.feed import Feed

CLASSES = len(made.IDS)


@pytest.fixture
def device(cli):
    return scene_device(cli)


def paddle_rows(objects):
    return [made.padded_rows(objects, 100)[:, [5, 4, 0, 1, 2, 3]]]


def paddle_rows_and_count(objects):
    return [*paddle_rows(objects), np.int32([len(objects)])]


def every_cell(label_type):
    def encode(objects):
        rows = made.table(objects, 0)
        centres, halves, scores = rows[:, :2], rows[:, 2:4] / 2, rows[:, 4:]
        corners = np.hstack([centres - halves, centres + halves])
        return [corners, scores.max(axis=1), scores.argmax(axis=1).astype(label_type)]

    return encode


def queries(objects):
    rows = made.padded_rows(made.centred(objects), 300)
    scores = np.eye(CLASSES, dtype=np.float32)[rows[:, 5].astype(int)] * rows[:, [4]]
    return [np.hstack([rows[:, :4] / made.SIDE, scores])]


FORMS = {
    "paddle": ("boxes", paddle_rows),
    "paddle-count": ("boxes", paddle_rows_and_count),
    "cells-uint8": ("boxes", every_cell("uint8")),
    "cells-float": ("boxes", every_cell("float32")),
    "v8-split": ("yolov8", lambda objects: np.split(made.table(objects, 0).T, [4])),
    "v5-split": ("yolov5", lambda objects: np.hsplit(made.table(objects, 1, 3), [4, 5])),
    "rt-detr": ("yolov8", queries),
}


@pytest.mark.parametrize("form", FORMS)
def test_raw_files_need_no_signature(cli, device, form):
    head, encode = FORMS[form]
    device(encode)
    score(cli, **DETECT, head=head)
    assert_same_boxes(device.objects)


@pytest.mark.parametrize("form", ["bin", "npy"])
def test_yolov7_gives_each_image_its_own_number_of_rows(cli, device, form):
    counts = iter([0, 1, 2, 2, 1, 2])

    def rows(objects):
        found = made.padded_rows(objects, 2)[: next(counts), [0, 1, 2, 3, 5, 4]]
        return [np.pad(found, [(0, 0), (1, 0)])]

    device(rows, form)
    score(cli, **DETECT, head="yolov7")
    pairs = zip(device.objects.items(), [0, 1, 2, 2, 1, 2], strict=True)
    assert_same_boxes({name: objects[:count] for (name, objects), count in pairs})


@pytest.mark.parametrize("keys", [{}, {"box_units": "original"}])
def test_boxes_in_the_original_images_pixels(cli, device, keys):
    device(lambda objects: [made.padded_rows(objects)], folder="cpu")
    tensors = export(cli, "data", made.LETTERBOX)
    write_results(tensors, lambda one, _: [made.padded_rows(device.objects[one.source])], "bin")
    found = score(cli, **DETECT, head="boxes", **keys)
    assert found["settings"]["box_units"] == "original"
    assert_same_boxes(device.objects)
    if not keys:
        against = score(cli, **DETECT, head="boxes", against="cpu")["against"]
        assert against["outputs"]["boxes"]["max_error"] < 0.01


@pytest.mark.parametrize("side", [320, 640, 1280])
def test_where_boxes_end_shows_their_units(side):
    """The tensor may be larger than the image, so that no box lies outside either."""
    frame = Frame((side, side), (480, 640), side / 480, side / 640, 0, 0)
    ends = np.random.default_rng(0).uniform(0.3, 1.3, (32, 3, 2)).clip(max=1)
    fractions = np.concatenate([ends - 0.2, ends], axis=2)
    assert are_in_original((boxes * ([640, 480] * 2), frame) for boxes in fractions)
    assert not are_in_original((boxes * side, frame) for boxes in fractions)


@pytest.mark.parametrize("layout", ["chw", "hwc"])
def test_a_model_that_takes_the_images_size_gets_the_tensors(cli, layout):
    write_tree("data", {"1.jpg": jpeg(0, (30, 20))})
    tensors = export(cli, "data", f"{{extends: tresnet, size: [8, 6], layout: {layout}}}")
    inputs = {
        "im_shape": ("float32", (1, 2)),
        "image": ("float32", (1, 3, 8, 6)),
        "scale_factor": ("float32", (1, 2)),
        "orig_target_sizes": ("int64", (1, 2)),
    }
    node = helper.make_node("Cast", ["image"], ["y"], to=TensorProto.FLOAT)
    model = onnx_model([node], inputs, {"y": inputs["image"]})
    feed = Feed("model", read_model_file(model, "model").inputs, tensors)
    shape, image, factor, sizes = feed(
        {"input": tensors.tensors(tensors.samples[0])["input"][None]}
    )
    assert (shape.tolist(), factor.tolist(), sizes.tolist()) == ([[8, 6]], [[1, 1]], [[6, 8]])
    assert (image.shape, shape.dtype, sizes.dtype) == ((1, 3, 8, 6), "float32", "int64")


@pytest.mark.parametrize(("shift", "is_said"), [(0, False), (0.08, True), (-0.04, True)])
def test_scores_that_a_wrong_zero_point_has_shifted_are_pointed_out(cli, device, shift, is_said):
    shifts = np.float32([0] * 4 + [shift] * CLASSES)
    device(lambda objects: [(made.table(objects, 0) + shifts).T], "npy")
    found = score(cli, **DETECT, head="yolov8")
    assert ("`zero_point`" in " ".join(found["assumed"])) == is_said
