"""A detector's truth in each format."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from support import annotation_formats as formats
from support.files import write_tree
from support.scoring import export, refusal, score, write_results
from tensormill.exports.result import Export
from tensormill.scoring.entry import Score
from tensormill.scoring.tasks.annotations.yolo import kind_of_long_rows
from tensormill.scoring.tasks.orientation import Turn

BOXES = {"task": "detection", "head": "boxes", "protocol": "coco"}


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 0)  # for speed


@pytest.fixture
def made(cli):
    photos = formats.photos()
    formats.write_boxes(formats.exported(cli, photos), photos)
    return photos


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new, 1))


@pytest.mark.parametrize(
    ("seed", "write"), list(enumerate(formats.FORMATS)), ids=[f.__name__ for f in formats.FORMATS]
)
def test_the_truth_scores_perfectly_and_finding_nothing_does_not(cli, seed, write):
    photos = formats.photos(seed)
    tensors = formats.exported(cli, photos)
    truth = write(photos)
    formats.write_boxes(tensors, photos)
    found = score(cli, **BOXES, truth=truth)
    assert (found["ap"], found["count"]) == (pytest.approx(1), 7)
    formats.write_boxes(tensors, [photo._replace(objects=[]) for photo in photos])
    assert score(cli, **BOXES, truth=truth, allow_chance=True)["ap"] == 0


def test_a_bad_object_is_named_by_its_image(cli, made):
    document = formats.coco_document(made)
    document["annotations"][3]["bbox"][3] *= -1
    document["annotations"][4]["bbox"] = None
    message = refusal(cli, **BOXES, truth=formats.write_json(document))
    assert "p1.jpg, annotation 3: a box has a negative size" in message
    assert "p2.jpg, annotation 4: its bbox is not" in message
    for write, file, old, new, cause in [
        (formats.voc, "xml/p1.xml", "<xmin>", "<xmin>9", "p1.xml: a box has a negative size"),
        (formats.cvat, "annotations.xml", "xtl", "left", "p0.jpg: it lacks 'xtl'"),
        (formats.labelme, "each/p2.json", "rectangle", "cube", "p2.json: 'cube' is none of"),
        (formats.yolo, "labels/p3.txt", "\n", " 0.9\n", "p3.txt, line 1: expected a class"),
    ]:
        truth = write(made)
        edit(file, old, new)
        assert cause in refusal(cli, **BOXES, truth=truth)


def test_a_file_that_is_not_understood_is_never_read_as_no_objects(cli, made):
    formats.voc(made)
    strangers = {
        "p0.xml": b"<svg><rect width='3'/></svg>",
        "p1.xml": b"<annotation><object><name>bolt</name><polygon/></object></annotation>",
        "p2.xml": b"<annotation><box x='1' y='2'/></annotation>",
        "p3.xml": b"",
    }
    message = refusal(cli, **BOXES, truth=write_tree("xml", strangers))
    assert all(f"{name}: " in message for name in strangers)
    others = {
        "Label.txt": b'p0.jpg\t[{"transcription": "A", "points": [[1, 1], [9, 9]]}]\n',
        "tasks.json": b'[{"data": {"image": "p0.jpg"}, "annotations": []}]',
        "p0.json": b'{"asset": {}, "regions": []}',
        "boxes.csv": b"image,xmin\np0.jpg,1\n",
        "set.xml": b"<dataset><images><image file='p0.jpg'/></images></dataset>",
    }
    write_tree(".", others)
    for name in others:
        assert "Give COCO's JSON or CVAT's XML" in refusal(cli, **BOXES, truth=name)


def test_objects_in_another_wrapping_are_read(cli, made):
    formats.voc(made)
    text = Path("xml/p0.xml").read_text().replace("object>", "item>")
    text = text.replace("<annotation >", "<doc><outputs><object>")
    Path("xml/p0.xml").write_text(text.replace("</annotation>", "</object></outputs></doc>"))
    assert score(cli, **BOXES, truth="xml")["ap"] == pytest.approx(1)


def test_yolo_rows_may_have_decimal_commas_and_repeats(cli, made):
    for path in Path(formats.yolo(made)).iterdir():
        path.write_text(path.read_text().replace(".", ",") * 2)
    found = score(cli, **BOXES, truth="labels")
    assert found["ap"] == pytest.approx(1)
    assert "12 repeated rows of the truth counted once" in found["notes"]


def test_real_keypoints_and_polygons_of_one_length_are_told_apart(public_data):
    [path] = (public_data / "keypoints").glob("*.json")
    document = json.loads(path.read_text())
    sizes = {image["id"]: (image["width"], image["height"]) for image in document["images"]}
    rows = {"keypoints": [], "polygons": []}
    for person in document["annotations"]:
        if not person["iscrowd"]:
            x, y, w, h = person["bbox"]
            points = np.reshape(person["keypoints"], (-1, 3))[:, :2]
            outline = np.reshape(person["segmentation"][0], (-1, 2))
            pose = np.vstack([[x + w / 2, y + h / 2], [w, h], points])
            polygon = outline[np.linspace(0, len(outline), 19, endpoint=False).astype(int)]
            for kind, values in (("keypoints", pose), ("polygons", polygon)):
                rows[kind].append(tuple((values / sizes[person["image_id"]]).ravel()))
    for kind, of_kind in rows.items():
        for start in range(0, 60, 10):
            assert kind_of_long_rows("labels", of_kind[start : start + 10]) == kind


def test_rows_that_could_be_either_are_asked_about(cli, made):
    row = b"0 0.5 0.5 0.6 0.5 0.6 0.6 0.5 0.6"
    write_tree("labels", {f"{photo.stem}.txt": row for photo in made})
    assert "`yolo_rows: polygons`" in refusal(cli, **BOXES, truth="labels")
    found = score(cli, **BOXES, truth="labels", yolo_rows="polygons", allow_chance=True)
    assert found["settings"]["yolo_rows"] == "polygons"


def test_data_yaml_stands_for_its_labels_and_names(cli, made):
    formats.data_yaml(made)
    keys = {"images": "a/b", "outputs": "npu", **BOXES, "truth": "set/data.yaml"}
    entry = Score.model_validate(keys)
    assert dict(entry.locations())["truth"].url == "set/valid/labels"
    assert Score.model_validate(json.loads(entry.model_dump_json())) == entry
    assert entry.truth.names == dict(enumerate(formats.NAMES))

    shutil.make_archive("set", "zip", "set")
    for inside in ("valid/labels", "data.yaml"):
        found = score(cli, **BOXES, truth={"url": "set.zip", "inside": inside})
        assert "classes paired by number: 0 bolt, 1 hex nut, 2 washer" in found["notes"]
    edit("set/data.yaml", "valid", "gone")
    assert "does not lead to the labels" in refusal(cli, **BOXES, truth="set/data.yaml")


def test_masks_are_scored_against_yolos_polygons(cli, made):
    def outputs(sample, frame):
        objects = np.float32(made[int(sample.stem[1:])].objects).reshape(-1, 5)
        boxes = objects[:, 1:] * np.float32([frame.scale_x, frame.scale_y] * 2)
        masks = np.ones((len(boxes), 1, 28, 28), np.float32)
        return [boxes, masks[:, 0, 0, 0] * 0.9, objects[:, 0].astype(np.int64), masks]

    write_results(formats.exported(cli, made), outputs, "npy")
    roles = ["boxes", "scores", "labels", "masks"]
    found = score(cli, **BOXES, truth=formats.yolo_polygons(made), roles=roles)
    assert found["mask_ap"] == pytest.approx(1)


# EXIF rotation. The model finds a red patch in the tensor, so nothing here repeats our geometry.


def tagged(stored, orientation):
    tags = Image.Exif()
    tags[274] = orientation
    data = io.BytesIO()
    stored.save(data, "PNG", exif=tags)
    return data.getvalue()


def red_box(is_red):
    rows, columns = np.nonzero(is_red)
    return [int(side) for side in (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)]


def rotated_photos(cli, exif):
    """One in each orientation. Returns the truth as drawn on them upright, and as stored."""
    views = {"upright": [], "stored": []}
    for orientation in range(1, 9):
        stored = Image.new("RGB", (60, 40))
        stored.paste("red", (3, 2, 15 + orientation, 14))
        data = tagged(stored, orientation)
        write_tree("data", {f"p{orientation}.png": data})
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
        for view, image in (("upright", upright), ("stored", stored)):
            objects = [(0, *red_box(np.asarray(image)[..., 0]))]
            views[view].append(formats.Photo(f"p{orientation}", *image.size, objects))
    tensors = export(cli, "data", f"{{steps: [{{decode: {{exif: {exif}}}}}, {{layout: chw}}]}}")

    def finder(sample, _):
        return [np.float32([[*red_box(tensors.tensors(sample)["input"][0]), 0.9, 0]])]

    write_results(tensors, finder, "npy")
    return views


@pytest.mark.parametrize("exif", ["true", "false"])
def test_boxes_meet_an_exif_rotation_in_every_format(cli, exif):
    views = rotated_photos(cli, exif)
    for view, photos in views.items():
        for write in formats.PLAIN_FORMATS:
            # YOLO's files state no size that could show it.
            keys = {"drawn_on": view} if (write, view) == (formats.yolo, "stored") else {}
            found = score(cli, **BOXES, truth=write(photos), **keys)
            assert (found["ap"], found["settings"]["drawn_on"]) == (pytest.approx(1), view)


def test_masks_and_pictures_meet_an_exif_rotation(cli, monkeypatch):
    monkeypatch.setattr("tensormill.scoring.score._DRAWN", 8)
    views = rotated_photos(cli, "false")

    def outputs(sample, _):
        [(_, *box)] = views["stored"][int(sample.stem[1:]) - 1].objects
        return [np.float32([[*box, 0.9]]), np.int64([0]), np.ones((1, 1, 28, 28), np.float32)]

    write_results(Export(Path("out")), outputs, "npy")
    truth = formats.yolo_polygons(views["upright"])
    found = score(cli, **BOXES, truth=truth, yolo_rows="polygons")
    assert found["mask_ap"] == pytest.approx(1)


def test_an_export_that_lacks_the_orientations_is_refused_where_it_matters(cli):
    views = rotated_photos(cli, "false")
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["summary"]["orientations"]
    Path("out/manifest.json").write_text(json.dumps(manifest))
    assert "Export it again" in refusal(cli, **BOXES, truth=formats.yolo(views["upright"]))
    assert score(cli, **BOXES, truth=formats.coco(views["stored"]))["ap"] == pytest.approx(1)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mask_is_turned_as_pillow_turns_its_photo(orientation):
    pixels = np.arange(6, dtype=np.uint8).reshape(2, 3)
    photo = Image.open(io.BytesIO(tagged(Image.fromarray(pixels), orientation)))
    upright = np.asarray(ImageOps.exif_transpose(photo))
    assert np.array_equal(Turn(orientation).mask(pixels), upright)
    assert np.array_equal(Turn(orientation).inverse.mask(upright), pixels)


def test_vocs_ap_of_real_boxes_is_that_of_each_tool(cli, public_data):
    """The figures are what Detectron2's rule, YOLOX's voc_eval and mmdet's eval_map give."""
    document = json.loads((public_data / "coco/instances_val2017.json").read_text())
    for image in document["images"]:
        text = ""
        for entry in document["annotations"]:
            if entry["image_id"] == image["id"]:
                x, y, w, h = entry["bbox"]
                x1, y1 = round(x) + 1, round(y) + 1
                text += f"<object><name>{entry['category_id']}</name><bndbox><xmin>{x1}</xmin>"
                text += f"<ymin>{y1}</ymin><xmax>{max(round(x + w), x1)}</xmax>"
                text += f"<ymax>{max(round(y + h), y1)}</ymax></bndbox>"
                text += f"<difficult>{entry['iscrowd']}</difficult></object>"
        name = image["file_name"].replace("jpg", "xml")
        write_tree("xml", {name: f"<annotation>{text}</annotation>".encode()})
    outputs = np.load(public_data / "coco/detr_outputs.npz")
    tensors = export(cli, public_data / "coco/val2017", formats.SMALL)
    write_results(tensors, lambda sample, _: [outputs[f"{sample.stem}_{n}"] for n in (0, 1)], "npy")
    keys = {"task": "detection", "head": "detr", "truth": "xml", "classes": list(range(91))}
    found = score(cli, **keys)
    assert (round(found["ap"], 4), found["settings"]["voc_pixels"]) == (0.6671, "detectron2")
    assert round(score(cli, **keys, voc_pixels="mmdet")["ap"], 4) == 0.6616
    assert round(score(cli, **keys, voc_pixels="mmdet", protocol="voc12")["ap"], 4) == 0.657
