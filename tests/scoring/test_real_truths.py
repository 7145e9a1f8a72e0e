"""A detector's truth as published datasets have it: in other words, with gaps, from Windows."""

from pathlib import Path

import pytest

from support import annotation_formats as formats
from support.scoring import refusal, score
from tensormill.scoring.sibling_texts import SiblingTexts
from tensormill.scoring.tasks.annotations import VOC_CLASSES
from tensormill.scoring.tasks.class_pairing import COCO_NAMES

BOXES = {"task": "detection", "head": "boxes", "protocol": "coco"}
PERFECT = pytest.approx(1)


def reworded(folder, words, encoding="utf-8"):
    for path in Path(folder).iterdir():
        text = path.read_text()
        for old, new in zip(formats.NAMES, words, strict=True):
            text = text.replace(old, new)
        path.write_bytes(text.encode(encoding))
    return folder


@pytest.mark.parametrize("write", [formats.coco, formats.voc, formats.data_yaml, formats.cvat])
def test_renamed_classes_pair_with_cocos_and_may_join(cli, model, write):
    renames = {"Bolt": "dog", "hex nut": "car", "washer": "dog", "nail": "cat"}
    keys = BOXES | {"truth": write(model(16, 2, 16)), "rename_classes": renames}
    for names in ({}, {"classes": list(COCO_NAMES)}):
        found = score(cli, **keys, **names)
        assert found["ap"] == PERFECT
    assert "`rename_classes` has nail, which the truth lacks" in found["notes"]


def test_bare_numbers_are_not_taken_for_those_of_a_model_with_more_classes(cli, monkeypatch):
    """As with motorbikes, of which a third are best covered by their riders' boxes."""
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed
    photos = formats.photos()
    formats.write_boxes(formats.exported(cli, photos), photos, (0, 3, 3).__getitem__)
    for photo in photos:
        photo.objects[:] = [(0, *box) for _, *box in photo.objects]
    keys = BOXES | {"truth": formats.yolo(photos)}
    assert "class 3 lies on 8 objects" in refusal(cli, **keys)
    found = score(cli, **keys, rename_classes={0: "motorcycle"}, classes=list(COCO_NAMES))
    assert found["ap"] == pytest.approx(67 / 101)


def test_a_model_of_one_class_is_told_how_to_leave_out_the_others(cli, model):
    keys = BOXES | {"truth": formats.coco(model(0, -1, -1))}
    notes = score(cli, **keys, allow_chance=True)["notes"]
    assert any("only 1 of the truth's 3 classes" in note for note in notes)
    assert score(cli, **keys, classes=["bolt"], other_classes="skip")["ap"] == PERFECT


def test_two_spellings_are_one_class_unless_the_model_has_both(cli, model):
    truth = reworded(formats.voc(model(0, 1, 0)), ["bolt", "nut", "Bolt"])
    found = score(cli, **BOXES, truth=truth, classes=["bolt", "nut"])
    assert found["ap"] == PERFECT
    assert any("'Bolt' is 'bolt'" in line for line in found["assumed"])
    model(0, 1, 2)
    assert score(cli, **BOXES, truth=truth, classes=["bolt", "nut", "Bolt"])["ap"] == PERFECT


@pytest.mark.parametrize("write", [formats.yolo, formats.voc, formats.labelme])
def test_boxes_in_an_image_with_no_file_are_false_if_it_counts_as_empty(cli, model, write):
    photos = model(0, 1, 2)
    truth = write([photos[0]._replace(objects=[]), *photos[1:]])
    expected = score(cli, **BOXES, truth=truth)["ap"]
    next(Path(truth).glob("p0.*")).unlink()
    assert "`missing_files: empty`" in refusal(cli, **BOXES, truth=truth)
    found = score(cli, **BOXES, truth=truth, missing_files="empty")
    assert (found["ap"], found["count"]) == (expected, 7)
    assert expected < 1


def test_a_few_of_vocs_classes_may_be_all_that_a_model_has(cli, model):
    names = ["cat", "dog", "person"]
    truth = reworded(formats.voc(model(0, 1, 2)), names)
    assert score(cli, **BOXES, truth=truth)["ap"] == PERFECT
    model(*map(VOC_CLASSES.index, names))
    assert score(cli, **BOXES, truth=truth)["ap"] == PERFECT


def test_a_data_yaml_may_have_the_paths_of_another_machine(cli, model):
    truth = formats.data_yaml(model(0, 1, 2))
    Path(truth).write_text(f"val: C:\\Users\\me\\parts\\valid\\images\nnames: {formats.NAMES}")
    assert score(cli, **BOXES, truth=truth)["ap"] == PERFECT


def test_the_annotation_that_pycocotools_misses_is_pointed_out(cli, model):
    document = formats.coco_document(model(0, 1, 2))
    for first, is_noted in ((0, True), (100, False)):
        document["annotations"][0]["id"] = first
        notes = score(cli, **BOXES, truth=formats.write_json(document))["notes"]
        assert any("pycocotools" in note for note in notes) == is_noted


def test_a_folder_in_gbk_is_scored(cli, model):
    names = ["摩托车", "猫", "狗"]
    truth = reworded(formats.voc(model(0, 1, 2)), names, "gbk")
    found = score(cli, **BOXES, truth=truth, classes=names)
    assert (found["ap"], found["settings"]["class_ids"]) == (PERFECT, "names")


@pytest.mark.parametrize(
    ("head", "encoding", "words", "notices"),
    [
        ("", "gbk", ["猫", "狗", "狗"], 1),
        ("", "utf-8", ["кот", "è", "狗"], 0),
        ("", "cp1252", ["vélo", "piéton"], 1),
        ('<?xml version="1.0" encoding="Shift_JIS"?>', "cp932", ["ねこ", "犬"], 1),
        ('<?xml version="1.0" encoding="utf-8"?>', "gbk", ["狗", "汽车"], 1),
    ],
)
def test_the_files_of_a_folder_share_an_encoding(tmp_path, capsys, head, encoding, words, notices):
    texts = {tmp_path / f"{n}.xml": f"{head}<name>{word}</name>" for n, word in enumerate(words)}
    for path, text in texts.items():
        path.write_bytes(text.encode(encoding))
    siblings = SiblingTexts(list(texts), None)
    assert {path: siblings.read(path, 1000, path.name, "") for path in texts} == texts
    assert "".join(capsys.readouterr()).count("was read as") == notices
