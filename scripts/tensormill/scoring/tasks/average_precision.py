"""COCO's AP, through hotcoco, and VOC's."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array, overlaps
from tensormill.scoring.catalog import COCO_MEASURES
from tensormill.scoring.tasks.annotations import Annotations, Objects
from tensormill.scoring.tasks.base import Measures

FALSE, FOUND, IGNORED = 0, 1, 2
_OUTSIDE_EVERY_BAND = 1e11  # an area at which COCO's scorer ignores an object


class ImageDetections(NamedTuple):
    """One image's detections in its own pixels, the best first."""

    boxes: Array  # x, y, width, height
    scores: Array
    categories: Array
    masks: Sequence[dict[str, Any]] | None = None  # run-length encoded

    def chosen(self, rows: Array) -> "ImageDetections":
        masks = None if self.masks is None else [self.masks[row] for row in rows]
        return ImageDetections(self.boxes[rows], self.scores[rows], self.categories[rows], masks)

    @property
    def corners(self) -> Array:
        return np.concatenate([self.boxes[:, :2], self.boxes[:, :2] + self.boxes[:, 2:]], axis=1)


def matches(found: ImageDetections, truth: Objects) -> Array:
    """By VOC's rule: each box goes to the object that it overlaps most, and the first one wins."""
    states = np.full(len(found.scores), FALSE)
    if len(truth.boxes) and len(states):
        shares = overlaps(found.corners[:, None], truth.corners[None])
        shares *= found.categories[:, None] == truth.categories
        near = np.flatnonzero(shares.max(axis=1) > 0.5)
        nearest = shares[near].argmax(axis=1)
        states[near[np.unique(nearest, return_index=True)[1]]] = FOUND
        states[near[truth.ignored[nearest]]] = IGNORED
    return states


def voc_ap(
    truth: Annotations, found: Mapping[int, ImageDetections], eleven_points: bool
) -> dict[int, float]:
    """For each category that has an object."""
    objects = [truth.images[place] for place in found]
    wanted = np.concatenate([one.categories[~one.ignored] for one in objects])
    order = np.argsort(-np.concatenate([one.scores for one in found.values()]), kind="stable")
    states = np.concatenate(list(map(matches, found.values(), objects)))[order]
    categories = np.concatenate([one.categories for one in found.values()])[order]
    by_category = {}
    for category, count in zip(*np.unique(wanted, return_counts=True), strict=True):
        is_hit = states[(categories == category) & (states != IGNORED)] == FOUND
        precisions = np.arange(1, is_hit.sum() + 1) / (np.flatnonzero(is_hit) + 1)
        envelope = np.zeros(count)  # the best precision at each recall or a higher one
        envelope[: len(precisions)] = np.maximum.accumulate(precisions[::-1])[::-1]
        if eleven_points:
            envelope = envelope[np.maximum(-(-np.arange(11) * count // 10) - 1, 0)]
        by_category[int(category)] = float(envelope.mean())
    return by_category


def coco_ap(
    truth: Annotations, found: Mapping[int, ImageDetections], of_masks: bool
) -> tuple[Measures, dict[int, float]]:
    """The twelve measures, and the AP of each category that has an object."""
    from hotcoco import COCO, COCOeval

    # Equal scores are ranked by their image's id, so the ids keep the truth's order.
    places = sorted(
        found, key=lambda one: (isinstance(id_ := truth.images[one].image_id, str), id_)
    )
    images, objects, is_coco = [], list[dict[str, Any]](), truth.form == "coco"
    for number, own in enumerate((truth.images[place] for place in places), 1):
        height, width = own.size or (1, 1)
        images.append({"id": number, "height": height, "width": width})
        for at, (box, category, area, ignored) in enumerate(
            zip(*(one.tolist() for one in own[2:6]), strict=True)
        ):
            objects.append(
                {"id": len(objects) + 1, "image_id": number, "category_id": category, "bbox": box}
                | {"area": _OUTSIDE_EVERY_BAND if ignored and not is_coco else area}
                | {"iscrowd": int(ignored and is_coco)}
                | ({"segmentation": own.outlines[at]} if of_masks else {})
            )
    categories = [{"id": id_, "name": name} for id_, name in truth.categories.items()]
    try:
        known = COCO({"images": images, "annotations": objects, "categories": categories})
    except (ValueError, TypeError) as error:
        raise UserError(
            f"the truth has a mask that cannot be read ({error}). Correct it."
        ) from None
    ranked = [found[place] for place in places]
    results = known.load_res(_mask_results(ranked) if of_masks else _box_results(ranked))
    evaluation = COCOeval(known, results, "segm" if of_masks else "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()
    values = (None if one < 0 else float(one) for one in np.asarray(evaluation.stats))
    # Thresholds x recalls x categories x sizes x limits.
    each = np.asarray(dict(evaluation.eval or {})["precision"])[..., 0, -1].mean(axis=(0, 1))
    pairs = zip(truth.categories, each.tolist(), strict=True)
    return dict(zip(COCO_MEASURES, values, strict=True)), {id_: ap for id_, ap in pairs if ap >= 0}


def _box_results(ranked: Sequence[ImageDetections]) -> Array:
    rows, start = np.empty((sum(len(one.scores) for one in ranked), 7)), 0
    for number, one in enumerate(ranked, 1):
        own = rows[start : (start := start + len(one.scores))]
        own[:, 0], own[:, 1:5], own[:, 5], own[:, 6] = number, *one[:3]
    return rows


def _mask_results(ranked: Sequence[ImageDetections]) -> list[dict[str, Any]]:
    """With no box, so that the bands of size go by a mask's own area."""
    return [
        {"image_id": number, "category_id": category, "score": score, "segmentation": mask}
        for number, one in enumerate(ranked, 1)
        for category, score, mask in zip(
            one.categories.tolist(), one.scores.tolist(), one.masks or (), strict=True
        )
    ]
