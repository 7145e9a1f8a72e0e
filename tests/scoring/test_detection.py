import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support import detections as made
from support.files import jpeg, read_table, write_tree
from support.scoring import export, last_score, refusal, score, write_results
from tensormill.scoring.heads.detector import nms
from tensormill.scoring.tasks.average_precision import COCO_MEASURES

DETECT = {"task": "detection", "truth": "truth.json"}


@pytest.fixture
def device(cli):
    """Writes a device's results, given a function of an image's objects in the tensor."""
    objects = made.scenes()
    tensors = export(cli, "data", made.LETTERBOX)

    def write(encode, form="bin", folder="npu"):
        def outputs_of(sample, frame):
            return encode(made.letterboxed(objects[sample.source], frame))

        write_results(tensors, outputs_of, form, folder)

    write.objects = objects
    return write


def by_pycocotools(truth, kind="bbox"):
    known = COCO(str(truth))
    results = json.loads(Path("score/coco_results.json").read_text())
    if kind == "segm":  # as Detectron2 does, so that a mask's own area counts
        results = [{key: one[key] for key in one if key != "bbox"} for one in results]
    evaluation = COCOeval(known, known.loadRes(results), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return pytest.approx([None if one < 0 else one for one in evaluation.stats], abs=1e-12)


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


def split(levels, *ends):
    return [part for level in levels for part in np.split(level, ends)]


def with_sigmoid(levels, start=0):
    return [np.concatenate([one[:start], 1 / (1 + np.exp(-one[start:]))]) for one in levels]


def v5_maps(objects):
    return [np.moveaxis(one, 3, 1).reshape(-1, *one.shape[1:3]) for one in made.v5_levels(objects)]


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
        found = json.loads(Path("score/coco_results.json").read_text())
        boxes = sorted((-one["image_id"], *one["bbox"], one["category_id"]) for one in found)
        expected = [
            (number - 70, x1, y1, x2 - x1, y2 - y1, made.IDS[label])
            for number, objects in enumerate(device.objects.values())
            for label, x1, y1, x2, y2 in objects
        ]
        assert np.array(boxes) == pytest.approx(np.array(expected), abs=0.15)


@pytest.mark.parametrize(
    ("head", "encode", "message"),
    [
        ("yolov5", v5_maps, "Say which with `shapes`, as in `shapes: [float32 30x16x16,"),
        ("boxes", lambda o: columns(o, BOX, 4, "i4"), "Say which with `shapes`"),
        ("boxes", lambda o: [made.padded_rows(o, 20)], "20x6 float32 or 40x6 float16"),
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


@pytest.mark.parametrize(
    ("label_of", "way"),
    [(lambda k: k, "order"), (lambda k: k + 1, "order-from-1"), (made.IDS.__getitem__, "ids")],
)
def test_class_ids_are_settled_by_those_that_occur(cli, device, label_of, way):
    device(lambda objects: [made.padded_rows([(label_of(k), *box) for k, *box in objects])])
    found = score(cli, **DETECT, head="boxes")
    assert (found["ap"], found["settings"]["class_ids"]) == (pytest.approx(1), way)


def test_class_ids_that_could_be_either_are_asked_for(cli, device):
    device(lambda objects: [made.padded_rows([(3, *box) for _, *box in objects])])
    assert "say how they pair up with `class_ids`" in refusal(cli, **DETECT, head="boxes")


def test_a_score_near_zero_names_the_setting_that_would_mend_it(cli, device):
    device(lambda objects: [made.padded_rows(made.centred(objects))])
    [warning] = score(cli, **DETECT, head="boxes")["warnings"]
    assert "at chance. With `box_format: cxcywh`, ap is 1.0000" in warning
    device(lambda objects: [made.padded_rows(objects)])
    [warning] = score(cli, **DETECT, head="boxes", class_ids="order-from-1")["warnings"]
    assert "With `class_ids: order`" in warning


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


def voc_xml(objects, size=(0, 0)):
    sides = ("xmin", "ymin", "xmax", "ymax")
    parts = (
        f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>"
        + "".join(f"<{side}>{value}</{side}>" for side, value in zip(sides, box, strict=True))
        + "</bndbox><part><name>hand</name></part></object>"
        for name, difficult, *box in objects
    )
    head = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{head}{''.join(parts)}</annotation>".encode()


def test_yolo_and_voc_truths_give_the_score_of_cocos(cli, device):
    device(lambda objects: [made.table([(k, x + 2, *rest) for k, x, *rest in objects], 0).T])
    for number, (name, objects) in enumerate(device.objects.items()):
        width, height = [(240, 160), (150, 250), (200, 200)][number % 3]
        rows = (
            f"{k} {x / width} {y / height} {w / width} {h / height}\r\n"
            for k, x, y, w, h in made.centred(objects)
        )
        boxes = [("abcde"[k], 0, x1 + 1, y1 + 1, x2, y2) for k, x1, y1, x2, y2 in objects]
        write_tree("labels/val", {f"{name[:-4]}.txt": "".join(rows).encode("utf-8-sig")})
        write_tree("xml", {f"{name[:-4]}.xml": voc_xml(boxes, (width, height))})
    keys = {"task": "detection", "head": "yolov8", "protocol": "coco"}
    expected = score(cli, **keys, truth="truth.json")["ap"]
    assert 0.8 < expected < 1
    assert score(cli, **keys, truth="labels")["ap"] == pytest.approx(expected)
    assert "has the class 'a'" in refusal(cli, **keys, truth="xml")
    assert score(cli, **keys, truth="xml", classes=list("abcde"))["ap"] == pytest.approx(expected)

    Path("labels/val/002.txt").unlink()
    assert "no truth: 002.jpg" in refusal(cli, **keys, truth="labels")
    assert score(cli, **keys, truth="labels", partial=True)["count"] == 5
    assert read_table("score/left_out.tsv") == [{"source": "002.jpg"}]


def test_vocs_ap_on_a_case_worked_by_hand(cli):
    """In order: a hit, a difficult object, the first again, a hit. Four objects count."""
    tensors = export(cli, write_tree("data", {"a.jpg": jpeg(size=(100, 20))}))
    objects = [("cat", int(n == 1), 20 * n + 1, 1, 20 * n + 10, 10) for n in range(5)]
    write_tree("xml", {"a.xml": voc_xml(objects)})
    rows = [(20 * n, 0, 20 * n + 10, 10, 0.9 - at / 10, 7) for at, n in enumerate((0, 1, 0, 2))]
    write_results(tensors, lambda *_: [np.float32(rows)], "npy")
    keys = {"task": "detection", "head": "boxes", "truth": "xml", "class_ids": "order"}
    assert score(cli, **keys)["ap"] == pytest.approx((3 * 1 + 3 * 2 / 3) / 11)
    assert score(cli, **keys, protocol="voc12")["ap"] == pytest.approx((1 + 2 / 3) / 4)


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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"width": 240', '"width": 160', "001.jpg: 240x160, annotated as 160x160"),
        ('"bbox"', '"box"', "not in COCO's form (it lacks 'bbox')"),
        ('"category_id": 1,', '"category_id": 2,', "category 2 is not listed"),
        ('"width": 240', '"width": Infinity', "not in COCO's form"),
        ("]}", "],}", "is not valid JSON"),
        ("002.jpg", "001.jpg", "several truths for one image"),
    ],
)
def test_a_broken_truth_is_refused(cli, device, old, new, message):
    device(lambda objects: [made.padded_rows(objects)])
    Path("truth.json").write_text(Path("truth.json").read_text().replace(old, new))
    assert message in refusal(cli, **DETECT, head="boxes")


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
