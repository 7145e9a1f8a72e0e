from pathlib import Path

import numpy as np
import pytest

from support import detections as made
from support.detector_runs import DETECT, scene_device
from support.files import jpeg, read_table, write_tree
from support.scoring import export, refusal, score, write_results


@pytest.fixture
def device(cli):
    return scene_device(cli)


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
    assert score(cli, **keys, truth="xml")["ap"] == pytest.approx(expected)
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


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"width": 240', '"width": 160', "001.jpg: 240x160, annotated as 160x160"),
        ('"image_id"', '"image"', "not in COCO's form (it lacks 'image_id')"),
        ('"category_id": 1,', '"category_id": 2,', "category 2 is not listed"),
        ('"width": 240', '"width": Infinity', "001.jpg, its size: inf is no number"),
        ("]}", "],}", "is not valid JSON"),
        ("002.jpg", "001.jpg", "several truths for one image"),
    ],
)
def test_a_broken_truth_is_refused(cli, device, old, new, message):
    device(lambda objects: [made.padded_rows(objects)])
    Path("truth.json").write_text(Path("truth.json").read_text().replace(old, new))
    assert message in refusal(cli, **DETECT, head="boxes")
