"""The head `detr`: softmax and sigmoid models, on padded inputs or not."""

import numpy as np
import pytest

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, by_pycocotools, scene_device
from support.oracle import ask_oracle
from support.scenarios.box_heads import sigmoid_detr, softmax_detr
from support.scoring import export, refusal, score, survey_of, write_results
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Expected, sigmoid, softmax
from tensormill.scoring.heads.detr import Detr
from tensormill.scoring.heads.detr_models import ARCHITECTURES
from tensormill.scoring.tasks.average_precision import COCO_MEASURES

WHOLE = Frame.whole((96, 160))
PADDED = Frame((100, 100), (50, 100), 1, 1, 0, 0)


def settled(outputs, frame=WHOLE, **expected):
    head = Detr(Detr.Options(), Expected(**expected))
    head.settle(survey_of(outputs, frame))
    return head


@pytest.mark.parametrize(
    ("recipe", "form", "extent"),
    [
        (
            "{steps: [{resize: {rule: short-side, size: 40, longest: 66}}, {layout: chw}]}",
            "bin",
            None,
        ),
        ("{extends: yolo, size: 64}", "npy", "image"),
        ("{extends: yolo, size: 64, pad_anchor: top-left}", "bin", "tensor"),
    ],
)
def test_detrs_real_outputs_give_the_published_ap(cli, public_data, recipe, form, extent):
    stored = np.load(public_data / "coco/detr_outputs.npz")

    def outputs(sample, frame):
        logits, boxes = (stored[f"{sample.stem}_{number}"] for number in (0, 1))
        if extent == "tensor":
            boxes = boxes * np.tile(frame.visible()[2:], 2) / 64
        return [logits, boxes.astype(np.float32)]

    write_results(export(cli, public_data / "coco/val2017", recipe), outputs, form)
    truth = public_data / "coco/instances_val2017.json"
    found = score(cli, task="detection", head="detr", truth=truth)
    expected = [0.46976, 0.66958, 0.49609, 0.21881, 0.5066, 0.71418]
    assert [found[name] for name in COCO_MEASURES[:6]] == pytest.approx(expected, abs=1e-5)
    assert [found[name] for name in COCO_MEASURES] == by_pycocotools(truth)
    assert (found["count"], found["settings"]["activation"]) == (80, "softmax")
    assert any("`box_extent" in assumption for assumption in found["assumed"]) == bool(extent)
    if extent:
        assert found["settings"]["box_extent"] == extent


@pytest.mark.parametrize(
    ("encode", "applied", "activation"),
    [
        (softmax_detr, None, "softmax"),
        (softmax_detr, softmax, "softmax"),
        (softmax_detr, lambda logits: np.log(softmax(logits)), "softmax"),
        (sigmoid_detr, None, "sigmoid"),
        (sigmoid_detr, lambda logits: sigmoid(logits) - 0.002, "sigmoid"),
    ],
)
def test_the_values_tell_a_sigmoid_from_a_softmax(cli, encode, applied, activation):
    def outputs(objects):
        logits, boxes = encode(objects, np.random.default_rng(0))
        return [boxes, applied(logits) if applied else logits]

    device = scene_device(cli)
    device(outputs)
    found = score(cli, **DETECT, head="detr", confidence=0.7)
    assert (found["ap"], found["settings"]["activation"]) == (pytest.approx(1), activation)
    assert any(f"a {activation}. If not" in assumption for assumption in found["assumed"])
    assert_same_boxes(device.objects)


@pytest.mark.parametrize("classes", [1, 2, 4])
@pytest.mark.parametrize("order", [1, -1])
def test_a_sigmoid_model_whose_last_class_is_the_commonest(classes, order):
    rng = np.random.default_rng(0)
    logits, boxes = rng.normal(-6, 0.5, (300, classes)), rng.uniform(0.2, 0.5, (300, 4))
    logits[:, -1] += 3
    logits[7, -1] = 2
    outputs = dict(zip("ab", [logits, boxes][::order], strict=True))
    found = settled(outputs).decode(outputs, WHOLE)
    assert (found.classes, found.labels[0], len(found.scores)) == (classes, classes - 1, 300)
    assert found.scores[0] == pytest.approx(1 / (1 + np.exp(-2)))


@pytest.mark.parametrize(
    ("inputs", "architecture", "bottom"),
    [
        (["pixel_values"], None, 30),
        (["pixel_values", "pixel_mask"], None, 15),
        (["pixel_values", "pixel_mask"], "YolosForObjectDetection", 30),
    ],
)
def test_where_the_boxes_show_nothing_the_mask_decides(inputs, architecture, bottom):
    outputs = {"logits": np.float32([[9, 0, 0]]), "boxes": np.float32([[0.5, 0.2, 0.2, 0.2]])}
    head = settled(outputs, PADDED, input_names=inputs, model={"architecture": architecture})
    assert head.decode(outputs, PADDED).corners[0, 3] == pytest.approx(bottom)


def test_keys_outrank_the_values(cli):
    device = scene_device(cli)
    device(lambda objects: sigmoid_detr(objects, np.random.default_rng(0)))
    assert score(cli, **DETECT, head="detr", box_extent="image", allow_chance=True)["ap"] < 0.6
    assert "4 classes" in refusal(cli, **DETECT, head="detr", activation="softmax")
    device(lambda objects: [made.padded_rows(objects, 300)], "npy")
    assert "`head: yolov8`" in refusal(cli, **DETECT, head="detr")


@pytest.mark.oracle
def test_each_architecture_is_decoded_as_by_transformers(tmp_path):
    processors = {
        "Detr": "Detr",
        "TableTransformer": "Detr",
        "Yolos": "Yolos",
        "ConditionalDetr": "ConditionalDetr",
        "DeformableDetr": "DeformableDetr",
        "LwDetr": "DeformableDetr",
        "RfDetr": "RfDetr",
        "RTDetr": "RTDetr",
        "RTDetrV2": "RTDetr",
        "DFine": "RTDetr",
        "Deimv2": "RTDetr",
    }
    processors = {f"{k}ForObjectDetection": f"{v}ImageProcessor" for k, v in processors.items()}
    rng = np.random.default_rng(0)
    outputs = {
        "logits": rng.normal(-3, 1.5, (1, 300, 9)).astype(np.float32),
        "pred_boxes": rng.random((1, 300, 4), np.float32),
    }
    np.savez(tmp_path / "outputs.npz", **outputs)
    question = {"outputs": tmp_path / "outputs.npz", "processors": processors, "size": WHOLE.size}
    theirs = ask_oracle("envs/torch.yaml", "detr_kin.py", question, tmp_path)
    assert theirs.keys() == ARCHITECTURES.keys() - {"DabDetrForObjectDetection"}  # it has none
    for architecture, rows in theirs.items():
        found = settled(outputs, model={"architecture": architecture}).decode(outputs, WHOLE)
        assert np.column_stack(found[:3]) == pytest.approx(np.array(rows), abs=1e-3), architecture
