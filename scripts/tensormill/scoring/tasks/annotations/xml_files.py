"""VOC's XML, with a file for each image, and CVAT's, with one for all."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, ParseError, fromstring

from tensormill.core.errors import UserError
from tensormill.scoring.class_names import tidy
from tensormill.scoring.tasks.annotations.objects import (
    FORMATS,
    MALFORMED,
    Annotations,
    Drawn,
    DrawnImage,
    Pairing,
    box_around,
    cause,
    checked_box,
    class_name,
    ellipse,
    flag,
    image_id_of,
    joined,
    number,
    outlined,
    refuse_bad_objects,
    stated_size,
    unscored_shapes,
    with_named_classes,
)

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

_VOC_ROOTS = ("annotation", "doc")
_VOC_HEADINGS = {"source", "owner", "size", "filename", "folder", "path", "segmented"}
_CVAT_WITHOUT_AREA = ("tag", "points", "polyline", "skeleton", "cuboid")


def parse_xml(text: str) -> Element:
    """With its tags in lower case and out of any namespace."""
    try:
        root = fromstring(text.lstrip())
    except ParseError as error:
        raise ValueError(f"it is not valid XML ({error})") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    return root


def is_voc(root: Element) -> bool:
    return root.tag in _VOC_ROOTS or root.find(".//bndbox") is not None


def read_voc(truth: "Truth", files: Mapping[int, str]) -> dict[int, DrawnImage]:
    images = {}
    problems = []
    for index, name in files.items():
        try:
            root = parse_xml(truth.text(name))
            if not is_voc(root):
                raise ValueError(f"<{root.tag}> is not VOC's <annotation>")
            size = stated_size(_text(root, "size/height"), _text(root, "size/width"))
            drawn = [_voc_object(element) for element in _voc_objects(root)]
            images[index] = DrawnImage(image_id_of(name), size, drawn)
        except MALFORMED as error:
            problems.append(f"{name}: {cause(error)}")
    refuse_bad_objects(truth.origin, problems)
    return images


def _text(element: Element, path: str) -> str:
    return tidy(element.findtext(path, ""))


def _voc_objects(root: Element) -> Iterator[Element]:
    """Whatever has a box, however it is wrapped, but not its parts."""
    pending = [root]
    unknown = []
    has_objects = False
    while pending:
        element = pending.pop()
        if element.find("bndbox") is not None:
            has_objects = True
            yield element
        elif element.tag in ("object", "item") and element.find("name") is not None:
            raise ValueError(f"the object '{_text(element, 'name')}' has no <bndbox>")
        elif element.tag not in _VOC_HEADINGS:
            pending += reversed(element)
            has_values = element.attrib or any((child.text or "").strip() for child in element)
            if has_values and element is not root:
                unknown.append(element.tag)
    if unknown and not has_objects:  # these may be objects in another form
        raise ValueError(f"it has <{unknown[0]}>, and no <object> with a <bndbox>")


def _voc_object(element: Element) -> Drawn:
    if len(element.findall("bndbox")) > 1:
        raise ValueError("an object has several <bndbox>")
    sides = ("xmin", "ymin", "xmax", "ymax")
    x1, y1, x2, y2 = (number(_text(element, f"bndbox/{side}")) for side in sides)
    box = checked_box(x1 - 1, y1 - 1, x2 - x1 + 1, y2 - y1 + 1)  # pixels that count from 1
    return Drawn(class_name(_text(element, "name")), box, flag(_text(element, "difficult")))


def read_cvat(origin: str, root: Element, pair: Pairing) -> Annotations:
    entries = root.findall("image")
    if root.find("track") is not None:
        raise UserError(f"{origin} has the tracks of a video. Export it as 'CVAT for images'.")
    if not entries or not all(entry.get("name") for entry in entries):
        raise UserError(f"{origin} is neither VOC's XML nor CVAT's. Give {FORMATS}.")
    images = {}
    problems = []
    left_out = []
    for index, position in pair([entry.attrib["name"] for entry in entries]).items():
        entry = entries[position]
        name = entry.attrib["name"]
        left_out += [shape.tag for shape in entry if shape.tag in _CVAT_WITHOUT_AREA]
        try:
            size = stated_size(entry.get("height"), entry.get("width"))
            images[index] = DrawnImage(image_id_of(name), size, _cvat_objects(entry))
        except MALFORMED as error:
            problems.append(f"{name}: {cause(error)}")
    refuse_bad_objects(origin, problems)
    labels = root.findall("meta/*/labels/label")
    listed = [_text(label, "name") for label in labels if not _text(label, "parent")]
    notes = unscored_shapes(origin, left_out, images)
    return with_named_classes("cvat", images, listed or None, notes)


def _cvat_objects(image: Element) -> list[Drawn]:
    """The polygons and masks of one class and group are one object."""
    groups: dict[object, list[Drawn]] = defaultdict(list)
    for position, shape in enumerate(image):
        if shape.tag not in _CVAT_WITHOUT_AREA:
            drawn = _cvat_shape(shape)
            group = shape.get("group_id", "0")
            is_part = group != "0" and shape.tag != "box"
            groups[(drawn.category, group) if is_part else position].append(drawn)
    return [joined(parts) for parts in groups.values()]


def _cvat_shape(shape: Element) -> Drawn:
    def values(*keys: str) -> list[float]:
        return [number(shape.attrib[key]) for key in keys]

    label = class_name(shape.get("label"))
    degrees = number(shape.get("rotation", 0))
    if shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        box = checked_box(x1, y1, x2 - x1, y2 - y1)
        if not degrees:
            return Drawn(label, box)
        return outlined(label, [_rotated([x1, y1, x2, y1, x2, y2, x1, y2], degrees)])
    if shape.tag == "polygon":
        points = shape.attrib["points"].replace(";", ",").split(",")
        return outlined(label, [[number(value) for value in points]])
    if shape.tag == "ellipse":
        return outlined(label, [_rotated(ellipse(*values("cx", "cy", "rx", "ry")), degrees)])
    if shape.tag == "mask":
        return Drawn(label, checked_box(*values("left", "top", "width", "height")))
    raise ValueError(f"<{shape.tag}> is none of CVAT's shapes")


def _rotated(polygon: list[float], degrees: float) -> list[float]:
    """Clockwise, about its centre."""
    left, top, width, height = box_around([polygon])
    centre = complex(left + width / 2, top + height / 2)
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    points = (
        centre + (point - centre) * turn for point in map(complex, polygon[::2], polygon[1::2])
    )
    return [value for point in points for value in (point.real, point.imag)]
