"""What the YOLO heads settle from a run's values, and trained models' own figures."""

from pathlib import Path

import numpy as np
import pytest

from support import detections as made
from support.detector_runs import DETECT, assert_same_boxes, scene_device
from support.scoring import export, refusal, score, survey_of, write_results
from tensormill.exports.geometry import Frame
from tensormill.scoring.heads.base import Expected, sigmoid
from tensormill.scoring.heads.yolo import YoloV8

CLASSES = len(made.IDS)


@pytest.fixture
def device(cli):
    return scene_device(cli)


def assumed(result):
    return " ".join(result["assumed"])


def as_fractions(rows):
    rows[:, :4] /= made.SIDE
    return rows


def centred_rows(objects):
    return as_fractions(made.padded_rows(made.centred(objects), 300))


def queries(objects):
    rows = centred_rows(objects)
    return np.float32(
        np.hstack([rows[:, :4], np.eye(CLASSES)[rows[:, 5].astype(int)] * rows[:, [4]]])
    )


def v7_rows(objects):
    return np.pad(made.padded_rows(objects, len(objects))[:, [0, 1, 2, 3, 5, 4]], [(0, 0), (1, 0)])


def distance_maps(objects, *order):
    """For each level, those of its distances (0), scores (1) and the scores' sum (2)."""
    maps = []
    for level in made.distance_levels(objects):
        scores = sigmoid(level[4:])
        parts = np.where(level[:4] == -30, 2, level[:4]), scores, scores.sum(0, keepdims=True)
        maps += [parts[index] for index in order]
    return maps


def joined(maps):
    return [np.concatenate(maps[start : start + 2]) for start in (0, 2, 4)]


def with_v7_anchors(objects):
    """YOLOv5's maps, with the sizes that YOLOv7's anchors need."""
    anchors = [[12, 16, 19, 36, 40, 28], [36, 75, 76, 55, 72, 146], [142, 110, 192, 243, 459, 401]]
    levels = [sigmoid(level) for level in made.v5_levels(objects)]
    for level, ours, theirs in zip(levels, made.ANCHORS, anchors, strict=True):
        level[..., 2:4] *= np.sqrt(np.divide(ours, theirs)).reshape(3, 1, 1, 2)
    return levels


FORMS = {
    "fractions": ("yolov8", lambda o: [as_fractions(made.table(o, 0)).T], "are fractions"),
    "v5 fractions": ("yolov5", lambda o: [as_fractions(made.table(o, 1, 3))], "are fractions"),
    "split table": ("yolov8", lambda o: np.split(made.table(o, 0).T, [4])[::-1], ""),
    "v5 split": ("yolov5", lambda o: np.split(made.table(o, 1, 3), [4, 5], 1), ""),
    "v5 with its maps": ("yolov5", lambda o: [*made.v5_levels(o), made.table(o, 1, 3)], ""),
    "end to end": ("yolov8", lambda o: [made.padded_rows(o, 300)], "no NMS"),
    "rt-detr": ("yolov8", lambda o: [centred_rows(o)], "centres and sizes"),
    "older rt-detr": ("yolov8", lambda o: [queries(o)], "RT-DETR's, which get no NMS"),
    "v7 end to end": ("yolov7", lambda o: [v7_rows(o)], "no NMS"),
    "v7 maps": ("yolov7", with_v7_anchors, "YOLOv7's anchors, [[12, 16,"),
    "v6 table": ("yolov6", lambda o: [made.table(o, 1)], ""),
    "v6 nine": ("yolov6", lambda o: distance_maps(o, 0, 1, 2), "has applied the sigmoid"),
    "v6 three": ("yolov6", lambda o: joined(distance_maps(o, 1, 0)), "has applied the sigmoid"),
    "26 maps": ("yolov8", lambda o: joined(distance_maps(o, 0, 1)), "has applied the sigmoid"),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_export_is_read_without_a_flag(cli, device, name):
    head, encode, said = FORMS[name]
    device(encode, "npy")
    assert said in assumed(score(cli, **DETECT, head=head))
    assert_same_boxes(device.objects)


def test_end_to_end_rows_keep_boxes_that_overlap(cli, device):
    device(lambda objects: [made.padded_rows(objects * 2, 300)])
    assert "nms_iou" not in score(cli, **DETECT, head="yolov8")["settings"]
    assert Path("score/coco_results.json").read_text().count("bbox") == 24


def test_yolov6s_maps_are_not_taken_for_yoloxs(cli, device):
    device(lambda objects: distance_maps(objects, 0, 1, 2), "npy")
    assert "set `head: yolov6`" in refusal(cli, **DETECT, head="yolox")


def test_the_sigmoid_is_settled_for_each_output_and_has_a_key(cli, device):
    def encode(objects):
        maps = made.v5_maps(objects)
        return [sigmoid(maps[0]), *maps[1:]]

    device(encode, "npy")
    found = score(cli, **DETECT, head="yolov5")
    assert found["settings"]["logits"] == ["1", "2"]
    assert_same_boxes(device.objects)
    assert score(cli, **DETECT, head="yolov5", logits=[1, 2])["ap"] == pytest.approx(1)
    assert score(cli, **DETECT, head="yolov5", logits=True, allow_chance=True)["ap"] < 0.9
    assert "with scores: 0, 1, 2" in refusal(cli, **DETECT, head="yolov5", logits=["x"])


@pytest.mark.parametrize("stray", [1.0009, -0.004, 7])
def test_one_stray_score_brings_no_second_sigmoid(cli, device, stray):
    strays = iter([stray])

    def encode(objects):
        maps = [sigmoid(level) for level in made.v5_maps(objects)]
        maps[0][4, 0, 0] = next(strays, 0)
        return maps

    device(encode, "npy")
    score(cli, **DETECT, head="yolov5")
    assert_same_boxes(device.objects)


def test_extra_channels_have_a_key(cli, device):
    """These could be a class's scores, so only the user can tell."""

    def encode(objects):
        table = made.table(objects, 0).T
        return [np.vstack([table, table[4:6]])]

    device(encode, "npy")
    score(cli, **DETECT, head="yolov8", extra_channels=2)
    assert_same_boxes(device.objects)
    assert "no class" in refusal(cli, **DETECT, head="yolov8", extra_channels=CLASSES + 2)


def decoded(output, side, **metadata):
    head, frame = YoloV8(YoloV8.Options(), Expected(model=metadata)), Frame.whole((side, side))
    head.settle(survey_of({"output0": output}, frame))
    return head.decode({"output0": output}, frame)


def test_metadata_settles_what_values_cannot():
    objects = [(0, 4, 4, 20, 30), (3, 30, 30, 60, 50)]
    found = decoded(made.table(objects, 0).T, made.SIDE, classes=["a", "b"], task="pose")
    assert (found.classes, found.labels.tolist()) == (2, [0])
    # With a tensor this small, there is a row for each cell, as in a table.
    found = decoded(made.padded_rows(objects, 84), 64, end2end=True)
    assert np.column_stack([found.labels, found.corners]) == pytest.approx(np.array(objects))


def masks_of_size(side):
    def encode(objects):
        masks = np.zeros((len(objects), side, side), np.float32)
        centres = (np.arange(side) + 0.5) * made.SIDE / side
        for mask, (_, x1, y1, x2, y2) in zip(masks, objects, strict=True):
            mask[np.ix_((y1 < centres) & (centres < y2), (x1 < centres) & (centres < x2))] = 1
        return [made.padded_rows(objects, len(objects)), masks - 0.002]  # as if dequantised

    return encode


@pytest.mark.parametrize(("side", "keys"), [(128, {}), (32, {}), (50, {"mask_extent": "tensor"})])
def test_masks_may_span_the_tensor_at_any_size(cli, device, side, keys):
    device(masks_of_size(side), "npy")
    code = "def decode(outputs):\n    rows = outputs['0'][0]\n    return dict("
    code += "boxes=rows[:, :4], scores=rows[:, 4], labels=rows[:, 5], masks=outputs['1'])\n"
    Path("post.py").write_text(code)
    found = score(cli, **DETECT, head="post.py:decode", **keys)
    assert found["mask_ap75"] == pytest.approx(1)
    assert found["settings"]["mask_extent"] == "tensor"


def test_masks_whose_size_fits_both_extents_are_refused(cli):
    made.scenes(2)
    tensors = export(cli, "data", "{extends: yolo, size: 112}")
    rows = np.float32([[9, 9, 50, 50, 0.9]])
    write_results(tensors, lambda *_: [rows, np.int64([0]), np.ones((1, 1, 28, 28), "f4")], "npy")
    assert "`mask_extent: box` or" in refusal(cli, **DETECT, head="boxes")


def test_a_trained_yolox_scores_alike_from_its_quantised_raw_maps(cli, public_data):
    onnx = pytest.importorskip("onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    model = onnx.load(public_data / "models/yolox_nano.onnx")
    concats = [node for node in model.graph.node if node.op_type == "Concat"]
    maps = [node.output[0] for node in concats if len(node.input) == 3][:3]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in maps)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    recipe = "{extends: yolox, size: 416}"
    tensors = export(cli, public_data / "coco/val2017", recipe, "--labels=none", "--limit=12")
    outputs = {}
    for sample in tensors.samples:
        image = np.fromfile(f"out/bin/{sample.stem}.bin", np.float32).reshape(1, 3, 416, 416)
        outputs[sample.stem] = [batch[0] for batch in session.run(None, {"images": image})]
    keys = {"task": "detection", "head": "yolox"}
    keys["truth"] = public_data / "coco/instances_val2017.json"
    write_results(tensors, lambda sample, _: outputs[sample.stem][:1], "npy")
    of_table = score(cli, **keys)["ap"]
    assert of_table > 0.2
    write_results(tensors, lambda sample, _: outputs[sample.stem][1:], "npy")
    assert score(cli, **keys)["ap"] == pytest.approx(of_table)

    step = np.float32(1.0009 / 35)  # rounds the best scores up beyond 1
    for arrays in outputs.values():
        arrays[1:] = [np.ceil(level / step - 0.3) * step for level in arrays[1:]]
    write_results(tensors, lambda sample, _: outputs[sample.stem][1:], "npy")
    assert score(cli, **keys)["ap"] == pytest.approx(of_table, abs=0.04)


def test_a_trained_pose_model_gives_ultralytics_boxes_without_a_flag(cli, public_data):
    """Its file has no metadata. Ultralytics' NMS and pycocotools give 0.4011, and other
    processors' int8 kernels differ a little."""
    pytest.importorskip("ai_edge_litert")
    export(cli, public_data / "keypoints/images", "{extends: yolo, size: 320}")
    model = public_data / "models/yolov8n_pose_320_int8.tflite"
    truth = public_data / "keypoints/person_keypoints.json"
    found = score(cli, model, task="detection", head="yolov8", truth=truth)
    assert found["ap"] == pytest.approx(0.4011, abs=0.02)
    assert (found["settings"]["extra_channels"], found["settings"]["box_units"]) == (
        51,
        "fractions",
    )
