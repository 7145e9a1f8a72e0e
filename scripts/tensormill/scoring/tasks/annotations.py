"""A detector's truth: COCO's JSON, YOLO's text files or VOC's XML."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array
from tensormill.recipes.steps import Size
from tensormill.scoring.truth import Truth

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
Pair = Callable[[Sequence[str]], dict[int, int]]
Classes = int | list[str] | None


class Objects(NamedTuple):
    """Of one image."""

    image_id: int | str
    size: Size | None  # where the file gives it
    boxes: Array  # x, y, width, height
    categories: Array
    areas: Array
    ignored: Array  # COCO's crowds, or VOC's difficult objects
    outlines: Sequence[Any] = ()  # COCO's `segmentation`

    @property
    def corners(self) -> Array:
        return np.concatenate([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]], axis=1)


@dataclass(frozen=True)
class Annotations:
    form: str
    categories: dict[int, str]  # in the order of their ids
    images: dict[int, Objects]  # by place in the export
    is_open: bool = False  # whether there may be more categories than occur


def read_annotations(
    truth: Truth, pair: Pair, sizes: Sequence[Size], classes: Classes
) -> Annotations:
    """`sizes` are those of the export's images."""
    texts = [one for one in truth.ending_in(".txt") if posixpath.basename(one) != "classes.txt"]
    if xmls := truth.ending_in(".xml"):
        return _voc(truth, xmls, pair, classes)
    if len(documents := truth.ending_in(".json")) >= max(len(texts), 1):
        return _coco(truth, truth.only(documents), pair)
    if texts:
        return _yolo(truth, texts, pair, sizes, classes)
    raise UserError(
        f"{truth.origin} holds no annotations. Name a COCO .json file, or a folder of YOLO .txt "
        "or VOC .xml files."
    )


def _objects(
    image_id: int | str, size: Size | None, rows: Sequence[Any], outlines: Sequence[Any] = ()
) -> Objects:
    """A row has a box, a category, whether it is ignored, and its area."""
    table = np.array(rows, np.float64).reshape(len(rows), 7)
    if not np.isfinite(table).all() or (table[:, 2:4] < 0).any():
        raise ValueError("a box has a negative size, or a value that is no number")
    boxes, (categories, ignored, areas) = table[:, :4], table[:, 4:].T
    return Objects(image_id, size, boxes, categories.astype(int), areas, ignored > 0, outlines)


def _coco(truth: Truth, name: str, pair: Pair) -> Annotations:
    try:
        document = json.loads(truth.text(name))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{truth.shown(name)} is not valid JSON ({error}). Correct it.") from None
    try:
        listed = sorted(document["categories"], key=lambda one: int(one["id"]))
        categories = {int(one["id"]): str(one.get("name", one["id"])) for one in listed}
        by_image, images = defaultdict(list), {}
        for one in document["annotations"]:
            by_image[one["image_id"]].append(one)
            if int(one["category_id"]) not in categories:
                raise ValueError(f"category {one['category_id']} is not listed")
        ids = [one["id"] for one in document["images"]]
        if len(set(ids)) < len(ids) or by_image.keys() - ids:
            raise ValueError("an image's id is repeated, or is annotated and not listed")
        for place, at in pair([str(one["file_name"]) for one in document["images"]]).items():
            image, own = document["images"][at], by_image[ids[at]]
            rows = [
                (
                    *(*one["bbox"], one["category_id"], one.get("iscrowd", 0)),
                    one["area"] if "area" in one else one["bbox"][2] * one["bbox"][3],
                )
                for one in own
            ]
            size = (int(image["height"]), int(image["width"])) if image.get("width") else None
            images[place] = _objects(ids[at], size, rows, [one.get("segmentation") for one in own])
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{truth.shown(name)} is not in COCO's form ({cause}). Name a file such as "
            "instances_val2017.json."
        ) from None
    return Annotations("coco", categories, images)


def _yolo(
    truth: Truth, names: list[str], pair: Pair, sizes: Sequence[Size], classes: Classes
) -> Annotations:
    images = {}
    for place, at in pair([name[:-4] for name in names]).items():
        rows, (height, width) = [], sizes[place]
        for number, line in enumerate(truth.text(names[at]).split("\n"), 1):
            if words := re.findall(r"[^\s,;]+", line):
                try:
                    label, *box = _yolo_row(words)
                except ValueError:
                    raise UserError(
                        f"{truth.shown(names[at])}, line {number}: expected a class, then the "
                        "centre and size as fractions of the image. Correct it."
                    ) from None
                x, y, w, h = np.multiply(box, [width, height] * 2)
                rows.append((x, y, w, h, label, 0, w * h))
        images[place] = _objects(_id_of(names[at]), None, rows)
    largest = max(int(one.categories.max(initial=0)) for one in images.values())
    count = classes if isinstance(classes, int) else largest + 1
    listed = classes if isinstance(classes, list) else [f"class {n}" for n in range(count)]
    if largest >= len(listed):
        raise UserError(f"{truth.origin} has class {largest:,}. Raise `classes`.")
    return Annotations("yolo", dict(enumerate(listed)), images, is_open=classes is None)


def _yolo_row(words: list[str]) -> list[float]:
    """The class, then x, y, width and height. A longer row is a polygon."""
    label, *values = map(float, words)
    is_sound = len(values) >= 4 and not len(values) % 2 and label.is_integer()
    if not (is_sound and 0 <= label < 10**5 and all(0 <= one <= 1.01 for one in values)):
        raise ValueError
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        return [label, xs[0] - xs[1] / 2, ys[0] - ys[1] / 2, xs[1], ys[1]]
    return [label, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def _voc(truth: Truth, names: list[str], pair: Pair, classes: Classes) -> Annotations:
    listed = classes if isinstance(classes, list) else VOC_CLASSES
    ids, images = {name: number for number, name in enumerate(listed, 1)}, {}
    for place, at in pair([name[:-4] for name in names]).items():
        rows, shown = [], truth.shown(names[at])
        try:
            root = ElementTree.fromstring(truth.text(names[at]).lstrip())
            for one in root.findall("object"):
                if (name := one.findtext("name", "").strip()) not in ids:
                    raise UserError(
                        f"{shown} has the class '{name}'. List the model's classes, in its own "
                        "order, as `classes`."
                    )
                sides = ("xmin", "ymin", "xmax", "ymax")
                x1, y1, x2, y2 = (float(one.findtext(f"bndbox/{side}", "")) for side in sides)
                w, h = x2 - x1 + 1, y2 - y1 + 1  # its corners are pixels that count from 1
                difficult = int(one.findtext("difficult", "").strip() or 0)
                rows.append((x1 - 1, y1 - 1, w, h, ids[name], difficult, w * h))
            height, width = (float(root.findtext(f"size/{k}") or 0) for k in ("height", "width"))
            size = (int(height), int(width)) if height and width else None
            images[place] = _objects(_id_of(names[at]), size, rows)
        except (ElementTree.ParseError, ValueError, OverflowError) as error:
            raise UserError(f"{shown} is not VOC's XML ({error}). Correct it.") from None
    return Annotations("voc", dict(enumerate(listed, 1)), images)


def _id_of(name: str) -> int | str:
    stem = posixpath.basename(name)[:-4]
    return int(stem) if re.fullmatch("[0-9]{1,15}", stem) else stem
