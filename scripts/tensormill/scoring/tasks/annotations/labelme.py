"""labelme's JSON, with a file for each image."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from tensormill.core.errors import UserError
from tensormill.scoring.tasks.annotations.objects import (
    FORMATS,
    MALFORMED,
    Drawn,
    DrawnImage,
    box_around,
    cause,
    class_name,
    ellipse,
    image_id_of,
    joined,
    number,
    outlined,
    refuse_bad_objects,
    stated_size,
    unscored_shapes,
)

if TYPE_CHECKING:
    from tensormill.scoring.truth import Truth

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_CLASSES = ("__ignore__", "_background_")


def parse_json(truth: "Truth", name: str) -> Any:
    try:
        return json.loads(truth.text(name))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{truth.shown(name)} is not valid JSON ({error}). Correct it.") from None


def is_labelme(document: Any) -> bool:
    return isinstance(document, dict) and isinstance(document.get("shapes"), list)


def read_labelme(
    truth: "Truth", files: Mapping[int, str]
) -> tuple[dict[int, DrawnImage], list[str]]:
    """The images, and notes."""
    images = {}
    problems = []
    left_out: list[str] = []
    for index, name in files.items():
        document = parse_json(truth, name)
        if not is_labelme(document):
            raise UserError(f"{truth.shown(name)} is not labelme's JSON. Give {FORMATS}.")
        try:
            size = stated_size(document.get("imageHeight"), document.get("imageWidth"))
            drawn = _objects(document["shapes"], left_out)
            images[index] = DrawnImage(image_id_of(name), size, drawn)
        except MALFORMED as error:
            problems.append(f"{name}: {cause(error)}")
    refuse_bad_objects(truth.origin, problems)
    return images, unscored_shapes(truth.origin, left_out, images)


def _objects(shapes: list[Any], left_out: list[str]) -> list[Drawn]:
    """The shapes of one class and group are one object, as in labelme's own converter."""
    groups: dict[object, list[Drawn]] = defaultdict(list)
    for position, shape in enumerate(shapes):
        kind = shape.get("shape_type") or "polygon"
        label = class_name(shape.get("label"))
        if kind in _WITHOUT_AREA:
            left_out.append(kind)
        elif label in _NO_CLASSES:
            left_out.append(label)
        else:
            points = [number(value) for x, y in shape["points"] for value in (x, y)]
            drawn = _shape(label, kind, points)._replace(ignored=shape.get("difficult") is True)
            group = shape.get("group_id")
            groups[position if group is None else (label, str(group))].append(drawn)
    return [joined(parts) for parts in groups.values()]


def _shape(label: str, kind: str, points: list[float]) -> Drawn:
    if kind in ("rectangle", "mask"):  # its corners are in the order in which they were drawn
        if len(points) < 4:
            raise ValueError(f"a {kind} lacks a corner")
        return Drawn(label, box_around([points]))
    if kind == "circle":
        x, y, rim_x, rim_y = points
        radius = math.hypot(rim_x - x, rim_y - y)
        return outlined(label, [ellipse(x, y, radius, radius)])
    if kind in ("polygon", "oriented_rectangle", "rotation"):
        return outlined(label, [points])
    raise ValueError(f"'{kind}' is none of labelme's shapes")
