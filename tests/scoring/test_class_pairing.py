"""Which of the truth's categories a detector's class is."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from support import annotation_formats as formats
from support.scoring import export, refusal, score, write_results
from tensormill.core.errors import UserError
from tensormill.scoring.class_names import pair_by_name, read_class_names
from tensormill.scoring.run import Run
from tensormill.scoring.tasks.class_pairing import COCO_IDS, COCO_NAMES

BOXES = {"task": "detection", "head": "boxes", "protocol": "coco"}
BACKWARDS = formats.NAMES[::-1]
PERFECT = pytest.approx(1)


def test_classes_pair_by_name_in_every_format_that_has_names(cli, model):
    photos = model(2, 1, 0)
    Path("names.txt").write_text("Washer\r\nhex_nut\r\nBOLT\r\n")
    for write in (formats.coco, formats.data_yaml, formats.voc, formats.labelme, formats.cvat):
        found = score(cli, **BOXES, truth=write(photos), classes="names.txt")
        assert (found["ap"], found["settings"]["class_ids"]) == (PERFECT, "names")
    assert "classes paired by name: 0 washer, 1 hex nut, 2 bolt" in found["notes"]


def test_the_models_own_names_serve_unless_they_are_stand_ins(cli, model, monkeypatch):
    facts = {"classes": BACKWARDS}
    monkeypatch.setattr(Run, "_model_facts", lambda *_: facts)
    truth = formats.coco(model(2, 1, 0))
    assert score(cli, **BOXES, truth=truth)["ap"] == PERFECT
    model(0, 1, 2)
    assert score(cli, **BOXES, truth=truth, classes=formats.NAMES)["ap"] == PERFECT
    assert score(cli, **BOXES, truth=truth, class_ids="order")["ap"] == PERFECT
    facts["classes"] = ["class0", "class1", "class2"]
    assert score(cli, **BOXES, truth=truth)["settings"]["class_ids"] == "order"


def test_a_list_may_have_a_background_that_the_model_lacks_or_the_reverse(cli, model):
    for labels, names in [((2, 1, 0), ["???", *BACKWARDS]), ((3, 2, 1), BACKWARDS)]:
        assert (
            score(cli, **BOXES, truth=formats.coco(model(*labels)), classes=names)["ap"] == PERFECT
        )


@pytest.mark.parametrize("write", [formats.coco, formats.labelme])
def test_another_order_is_refused_with_the_list_that_mends_it(cli, model, write):
    truth = write(model(2, 1, 0))
    message = refusal(cli, **BOXES, truth=truth)
    assert "class 0 lies on 4 objects of 'washer'" in message
    [advised] = re.findall(r"`classes: (.*?)`", message)
    assert score(cli, **BOXES, truth=truth, classes=json.loads(advised))["ap"] == PERFECT
    as_it_is = score(cli, **BOXES, truth=truth, class_ids="order")
    assert as_it_is["ap"] == pytest.approx(1 / 3)
    assert any("`class_ids: order` looks wrong" in note for note in as_it_is["notes"])


def test_objects_of_a_class_that_the_model_lacks_stop_the_score(cli, model):
    keys = BOXES | {"truth": formats.coco(model(1, 0, -1)), "classes": ["hex nut", "bolt"]}
    assert "classes that the model lacks: 'washer'" in refusal(cli, **keys)
    assert score(cli, **keys, other_classes="skip")["ap"] == PERFECT
    assert score(cli, **keys, other_classes="missed")["ap"] == pytest.approx(2 / 3)
    keys["classes"] = ["hex nut", "bolt", "wascher"]
    assert "Did you mean 'wascher'?" in refusal(cli, **keys)


def test_names_in_another_language_pair_by_number(cli, model):
    found = score(
        cli, **BOXES, truth=formats.coco(model(0, 1, 2)), classes=["螺栓", "螺母", "垫圈"]
    )
    assert found["ap"] == PERFECT
    assert any("classes pair by number" in line for line in found["assumed"])


@pytest.mark.parametrize(
    ("ids", "names", "labels", "class_ids"),
    [
        ((1, 13, 90), formats.NAMES, (0, 12, 89), "ids-minus-1"),
        ((2, 3, 4), formats.NAMES, (1, 2, 3), "order-from-1"),
        ((1, 2, 3), ["Dog", "aeroplane", "person"], (16, 4, 0), "coco80"),
        ((1, 2, 3), ["Dog", "aeroplane", "person"], (18, 5, 1), "coco91"),
    ],
)
def test_numbers_are_the_fallback(cli, model, ids, names, labels, class_ids):
    truth = formats.write_json(formats.coco_document(model(*labels), ids, names))
    found = score(cli, **BOXES, truth=truth)
    assert (found["ap"], found["settings"]["class_ids"]) == (PERFECT, class_ids)


def test_a_numbering_that_is_only_the_least_wrong_is_not_advised(cli):
    """No numbering fits these ids, though `order` is right for five classes of seven."""
    photos = formats.photos(count=14)
    for number, photo in enumerate(photos):
        photo.objects[:] = [(number % 7, *box) for _, *box in photo.objects]
    formats.write_boxes(formats.exported(cli, photos), photos, [0, 1, 2, 3, 4, 6, 5].__getitem__)
    truth = formats.write_json(formats.coco_document(photos, range(11, 18), "abcdefg"))
    message = refusal(cli, **BOXES, truth=truth, class_ids="ids")
    assert "at chance" in message
    assert "With `class_ids" not in message


def test_a_device_that_finds_few_objects_is_not_sent_to_its_classes(cli):
    photos = formats.photos(count=12)
    accidents = [
        photo._replace(objects=[(1, *box) for label, *box in photo.objects[:1] if label == 0])
        for photo in photos
    ]
    formats.write_boxes(formats.exported(cli, photos), accidents, lambda _: 2)
    assert score(cli, **BOXES, truth=formats.coco(photos), allow_chance=True)["ap"] == 0


def test_real_boxes_find_their_numbering_and_are_not_taken_for_another_order(cli, public_data):
    truth = public_data / "coco/instances_val2017.json"
    categories = json.loads(truth.read_text())["categories"]
    assert {entry["id"]: entry["name"] for entry in categories} == dict(
        zip(COCO_IDS, COCO_NAMES, strict=True)
    )
    saved = dict(np.load(public_data / "coco/detr_outputs.npz"))
    tensors = export(cli, public_data / "coco/val2017", formats.SMALL)

    def rows(sample, _):
        logits, boxes = (saved[f"{sample.stem}_{n}"].reshape(100, -1).astype("f4") for n in (0, 1))
        shares = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[:, :-1]
        corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        return [np.float32(np.c_[32 * corners, shares.max(axis=1), shares.argmax(axis=1) - 1])]

    write_results(tensors, rows, "npy")
    found = score(cli, **BOXES, truth=truth, clip=False)
    assert (round(found["ap"], 5), found["settings"]["class_ids"]) == (0.46976, "ids-minus-1")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("data.yaml", "nc: 2\nnames: [no, '010']\n", {0: "no", 1: "010"}),
        ("data.yaml", "names:\n  1: b\n  0: a\n", {0: "a", 1: "b"}),
        ("classes.txt", "cat\n\nhot dog\n", {0: "cat", 1: "hot dog"}),
        ("labels.txt", "0  person\n12  stop sign\n", {0: "person", 12: "stop sign"}),
        ("labelmap.txt", "# label:color_rgb\nbg:0,0,0::\ncat:1,2,3::\n", {0: "bg", 1: "cat"}),
        ("map.pbtxt", 'item {\n name: "/m/0"\n id: 3\n display_name: "car"\n}', {3: "car"}),
        ("config.json", '{"id2label": {"1": "b", "0": "a"}}', {0: "a", 1: "b"}),
    ],
)
def test_each_kind_of_class_file(name, text, expected):
    assert list(read_class_names(name, text).items()) == list(expected.items())


@pytest.mark.parametrize("text", ["nc: 2", "names: [a, [b]]", "names: {x: a}", "names: [a"])
def test_a_yaml_file_without_plain_names_is_refused(text):
    with pytest.raises(UserError, match=r"data\.yaml"):
        read_class_names("data.yaml", text)


def test_names_that_differ_only_in_case_stay_apart_where_a_list_has_both():
    assert pair_by_name({0: "a", 1: "A", 2: "b"}, {5: "A", 6: "B"}) == {1: 5, 2: 6}
