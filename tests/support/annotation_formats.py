"""One set of objects, written as each annotation tool would write it."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from support.files import jpeg, write_tree
from support.scoring import export, write_results

NAMES = ["bolt", "hex nut", "washer"]
SMALL = "{steps: [{resize: {rule: stretch, size: 32}}, {layout: chw}]}"


class Photo(NamedTuple):
    stem: str
    width: int
    height: int
    objects: list  # class, x1, y1, x2, y2


def photos(seed=0, count=6):
    """The last has no object."""
    rng = np.random.default_rng(seed)
    made = []
    for number in range(count + 1):
        width, height = rng.integers(90, 120).item(), rng.integers(130, 160).item()
        objects = []
        for place in range(2 if number < count else 0):
            x, y = (rng.integers(2, 15, 2) + place * np.array([width, height]) // 2).tolist()
            w, h = rng.integers(12, 28, 2).tolist()
            objects.append(((number + place) % len(NAMES), x, y, x + w, y + h))
        made.append(Photo(f"p{number}", width, height, objects))
    return made


def exported(cli, made):
    files = {f"{p.stem}.jpg": jpeg(n, (p.width, p.height)) for n, p in enumerate(made)}
    return export(cli, write_tree("data", files), SMALL)


def write_boxes(tensors, made, label_of=lambda label: label):
    """A flawless model's rows."""
    by_stem = {photo.stem: photo for photo in made}

    def rows(sample, frame):
        scale = [frame.scale_x, frame.scale_y] * 2
        objects = by_stem[sample.stem].objects
        found = [(*np.multiply(box, scale), 0.9, label_of(label)) for label, *box in objects]
        return [np.float32(found).reshape(-1, 6)]

    write_results(tensors, rows, "npy")


def _write(files):
    write_tree(".", {name: text.encode() for name, text in files.items()})


def coco_document(made, ids=(1, 2, 3), names=NAMES):
    images = [
        {"id": n, "file_name": f"{p.stem}.jpg", "width": p.width, "height": p.height}
        for n, p in enumerate(made)
    ]
    annotations = [
        {"image_id": n, "category_id": ids[label], "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for n, photo in enumerate(made)
        for label, x1, y1, x2, y2 in photo.objects
    ]
    return {
        "images": images,
        "annotations": [{"id": n, **entry} for n, entry in enumerate(annotations)],
        "categories": [{"id": key, "name": name} for key, name in zip(ids, names, strict=True)],
    }


def write_json(document):
    Path("truth.json").write_text(json.dumps(document))
    return "truth.json"


def coco(made):
    return write_json(coco_document(made))


def coco_as_text_with_nulls(made):
    document = coco_document(made)
    for entry in document["annotations"]:
        entry |= {"image_id": str(entry["image_id"]), "category_id": str(entry["category_id"])}
        entry |= {"bbox": list(map(str, entry["bbox"])), "iscrowd": None, "area": None}
    document["images"][-1] |= {"width": None, "height": None}
    return write_json(document)


def coco_with_a_parent(made):
    document = coco_document(made)
    for category in document["categories"]:
        category["supercategory"] = NAMES[0]
    document["categories"].insert(0, {"id": 0, "name": NAMES[0], "supercategory": "none"})
    return write_json(document)


def _yolo(made, values_of, folder="labels"):
    files = {}
    for photo in made:
        rows = []
        for label, *box in photo.objects:
            values = values_of(*np.divide(box, [photo.width, photo.height] * 2))
            rows.append(f"{label} {' '.join(f'{value:.6f}' for value in values)}\n")
        files[f"{folder}/{photo.stem}.txt"] = "".join(rows)
    _write(files)
    return folder


def _centred(x1, y1, x2, y2):
    return [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]


def yolo(made):
    return _yolo(made, _centred)


def yolo_polygons(made):
    return _yolo(made, lambda x1, y1, x2, y2: [x1, y1, x2, y1, x2, y2, x1, y2])


def yolo_keypoints(made):
    return _yolo(made, lambda *box: [*_centred(*box), *box])


def yolo_keypoints_with_visibility(made):
    return _yolo(made, lambda *box: [*_centred(*box), *box[:2], 2, 0, 0, 0])


def data_yaml(made):
    _yolo(made, _centred, "set/valid/labels")
    _write({"set/data.yaml": f"val: ../valid/images\nnc: 3\nnames: {NAMES}\n"})
    return "set/data.yaml"


def voc(made, attributes=""):
    files = {}
    for photo in made:
        text = f"<size><width>{photo.width}</width><height>{photo.height}</height></size>"
        for label, x1, y1, x2, y2 in photo.objects:
            text += f"<object><name>{NAMES[label]}</name><bndbox><xmin>{x1 + 1}</xmin>"
            text += f"<ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        files[f"xml/{photo.stem}.xml"] = f"<annotation {attributes}>{text}</annotation>"
    _write(files)
    return "xml"


def voc_in_a_namespace(made):
    return voc(made, 'xmlns="urn:voc"')


def labelme(made):
    """A rectangle that was drawn backwards, and then an object in two polygons."""
    files = {}
    for photo in made:
        shapes = []
        for place, (label, x1, y1, x2, y2) in enumerate(photo.objects):
            halves = [[[x1, y1], [x2, y1], [x2, y1 + 5]], [[x1, y1 + 5], [x2, y2], [x1, y2]]]
            shape = {"label": NAMES[label], "group_id": place or None}
            if place:
                shapes += [shape | {"points": half, "shape_type": "polygon"} for half in halves]
            else:
                shapes.append(shape | {"points": [[x2, y2], [x1, y1]], "shape_type": "rectangle"})
        document = {"shapes": shapes, "imageWidth": photo.width, "imageHeight": photo.height}
        files[f"each/{photo.stem}.json"] = json.dumps(document)
    _write(files)
    return "each"


def cvat(made):
    """A box, and then one that is rotated by a right angle."""
    labels = "".join(f"<label><name>{name}</name></label>" for name in NAMES)
    text = f"<version>1.1</version><meta><job><labels>{labels}</labels></job></meta>"
    for photo in made:
        text += f'<image name="{photo.stem}.jpg" width="{photo.width}" height="{photo.height}">'
        for place, (label, *box) in enumerate(photo.objects):
            x, y, w, h = _centred(*box)
            x1, y1, x2, y2 = (x - h / 2, y - w / 2, x + h / 2, y + w / 2) if place else box
            text += f'<box label="{NAMES[label]}" xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}" '
            text += f'rotation="{90 * place}"/>'
        text += "</image>"
    _write({"annotations.xml": f"<annotations>{text}</annotations>"})
    return "annotations.xml"


PLAIN_FORMATS = (coco, yolo, voc, labelme, cvat)
FORMATS = (
    *PLAIN_FORMATS,
    coco_as_text_with_nulls,
    coco_with_a_parent,
    yolo_polygons,
    yolo_keypoints,
    yolo_keypoints_with_visibility,
    data_yaml,
    voc_in_a_namespace,
)
