"""A detector's truth: COCO's JSON, YOLO's text files or VOC's XML."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

from tensormill.core.errors import UserError
from tensormill.recipes.steps import Size
from tensormill.scoring.lazy import Array, np

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

VOC_CLASSES = [
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
# Takes the truth's names, and gives each sample's index among them.
Pairing = Callable[[Sequence[str]], dict[int, int]]
GivenClasses = int | list[str] | None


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
        return corners_of(self.boxes)

    @property
    def wanted(self) -> Array:
        """The categories of those that a model must find."""
        categories: Array = self.categories[~self.ignored]
        return categories


class _Row(NamedTuple):
    """One object."""

    x: float
    y: float
    width: float
    height: float
    category: float
    ignored: float
    area: float


@dataclass(frozen=True)
class Annotations:
    form: str
    categories: dict[int, str]  # in the order of their ids
    images: dict[int, Objects]  # by index in the export
    is_open: bool = False  # whether there may be more categories than occur
    uses_classes: bool = False  # whether its categories are the user's `classes`


def corners_of(boxes: Array) -> Array:
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def read_annotations(
    truth: "Truth", pair: Pairing, sizes: Sequence[Size], classes: GivenClasses
) -> Annotations:
    """`sizes` are those of the export's images."""
    xmls = truth.ending_in(".xml")
    documents = truth.ending_in(".json")
    texts = [name for name in truth.ending_in(".txt") if posixpath.basename(name) != "classes.txt"]
    if xmls:
        return _voc(truth, xmls, pair, classes)
    if documents and len(documents) >= len(texts):
        return _coco(truth, truth.only(documents), pair)
    if texts:
        return _yolo(truth, texts, pair, sizes, classes)
    raise UserError(
        f"{truth.origin} holds no annotations. Name a COCO .json file, or a folder of YOLO .txt "
        "or VOC .xml files."
    )


def _objects(
    image_id: int | str, size: Size | None, rows: Sequence[_Row], outlines: Sequence[Any] = ()
) -> Objects:
    table = np.array(rows, np.float64).reshape(len(rows), len(_Row._fields))
    boxes = table[:, :4]
    categories, ignored, areas = table[:, 4:].T
    if not np.isfinite(table).all() or (boxes[:, 2:] < 0).any():
        raise ValueError("a box has a negative size, or a value that is no number")
    return Objects(image_id, size, boxes, categories.astype(int), areas, ignored > 0, outlines)


def _coco(truth: "Truth", name: str, pair: Pairing) -> Annotations:
    try:
        document = json.loads(truth.text(name))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{truth.shown(name)} is not valid JSON ({error}). Correct it.") from None
    try:
        return _from_coco_document(document, pair)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(
            f"{truth.shown(name)} is not in COCO's form ({cause}). Name a file such as "
            "instances_val2017.json."
        ) from None


def _from_coco_document(document: Any, pair: Pairing) -> Annotations:
    listed = sorted(document["categories"], key=lambda entry: int(entry["id"]))
    categories = {int(entry["id"]): str(entry.get("name", entry["id"])) for entry in listed}
    by_image = defaultdict(list)
    for annotation in document["annotations"]:
        by_image[annotation["image_id"]].append(annotation)
        if int(annotation["category_id"]) not in categories:
            raise ValueError(f"category {annotation['category_id']} is not listed")
    ids = [image["id"] for image in document["images"]]
    if len(set(ids)) < len(ids) or by_image.keys() - ids:
        raise ValueError("an image's id is repeated, or is annotated and not listed")

    images = {}
    for index, at in pair([str(image["file_name"]) for image in document["images"]]).items():
        image = document["images"][at]
        annotations = by_image[image["id"]]
        size = (int(image["height"]), int(image["width"])) if image.get("width") else None
        rows = [_coco_row(annotation) for annotation in annotations]
        outlines = [annotation.get("segmentation") for annotation in annotations]
        images[index] = _objects(image["id"], size, rows, outlines)
    return Annotations("coco", categories, images)


def _coco_row(annotation: Any) -> _Row:
    x, y, width, height = annotation["bbox"]
    area = annotation["area"] if "area" in annotation else float(width) * float(height)
    return _Row(x, y, width, height, annotation["category_id"], annotation.get("iscrowd", 0), area)


def _yolo(
    truth: "Truth", names: list[str], pair: Pairing, sizes: Sequence[Size], classes: GivenClasses
) -> Annotations:
    images = {}
    for index, at in pair([_without_suffix(name) for name in names]).items():
        rows = []
        for number, line in enumerate(truth.text(names[at]).split("\n"), 1):
            words = re.findall(r"[^\s,;]+", line)
            try:
                if words:
                    rows.append(_yolo_row(words, sizes[index]))
            except ValueError:
                raise UserError(
                    f"{truth.shown(names[at])}, line {number}: expected a class, then the "
                    "centre and size as fractions of the image. Correct it."
                ) from None
        images[index] = _objects(_id_of(names[at]), None, rows)
    largest = max(int(objects.categories.max(initial=0)) for objects in images.values())
    if isinstance(classes, list):
        listed = classes
    else:
        listed = [f"class {label}" for label in range(classes or largest + 1)]
    if largest >= len(listed):
        raise UserError(f"{truth.origin} has class {largest:,}. Raise `classes`.")
    categories = dict(enumerate(listed))
    return Annotations("yolo", categories, images, is_open=not classes, uses_classes=bool(classes))


def _yolo_row(words: list[str], size: Size) -> _Row:
    """The class, then the centre and the size. A longer row is a polygon."""
    label, *values = map(float, words)
    is_sound = len(values) >= 4 and not len(values) % 2 and label.is_integer()
    if not (is_sound and 0 <= label < 10**5 and all(0 <= value <= 1.01 for value in values)):
        raise ValueError
    if len(values) == 4:
        centre_x, centre_y, width, height = values
        x, y = centre_x - width / 2, centre_y - height / 2
    else:
        xs, ys = values[::2], values[1::2]
        x, y = min(xs), min(ys)
        width, height = max(xs) - x, max(ys) - y
    image_height, image_width = size
    width, height = width * image_width, height * image_height
    return _Row(
        x * image_width, y * image_height, width, height, label, ignored=0, area=width * height
    )


def _voc(truth: "Truth", names: list[str], pair: Pairing, classes: GivenClasses) -> Annotations:
    listed = classes if isinstance(classes, list) else VOC_CLASSES
    ids = {name: number for number, name in enumerate(listed, 1)}
    images = {}
    for index, at in pair([_without_suffix(name) for name in names]).items():
        shown = truth.shown(names[at])
        try:
            root = ElementTree.fromstring(truth.text(names[at]).lstrip())
            rows = [_voc_row(element, ids, shown) for element in root.findall("object")]
            height = float(root.findtext("size/height") or 0)
            width = float(root.findtext("size/width") or 0)
            size = (int(height), int(width)) if height and width else None
            images[index] = _objects(_id_of(names[at]), size, rows)
        except (ElementTree.ParseError, ValueError, OverflowError) as error:
            raise UserError(f"{shown} is not VOC's XML ({error}). Correct it.") from None
    uses_classes = classes in (listed, len(listed))
    return Annotations("voc", dict(enumerate(listed, 1)), images, uses_classes=uses_classes)


def _voc_row(element: ElementTree.Element, ids: dict[str, int], shown: str) -> _Row:
    name = element.findtext("name", "").strip()
    if name not in ids:
        raise UserError(
            f"{shown} has the class '{name}'. List the model's classes, in its own order, as "
            "`classes`."
        )
    sides = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (float(element.findtext(f"bndbox/{side}", "")) for side in sides)
    width, height = x2 - x1 + 1, y2 - y1 + 1  # its corners are pixels that count from 1
    difficult = int(element.findtext("difficult", "").strip() or 0)
    return _Row(x1 - 1, y1 - 1, width, height, ids[name], difficult, area=width * height)


def _without_suffix(name: str) -> str:
    return name.rpartition(".")[0]


def _id_of(name: str) -> int | str:
    stem = _without_suffix(posixpath.basename(name))
    return int(stem) if re.fullmatch("[0-9]{1,15}", stem) else stem
