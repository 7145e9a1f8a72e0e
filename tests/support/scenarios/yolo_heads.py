"""The YOLO heads, with the low scores and stray boxes that a trained model gives everywhere."""

from functools import partial

import numpy as np

from support import detections as made
from support.scenarios import Scenario
from support.scoring import export
from tensormill.scoring.heads.base import sigmoid

_CELLS = sum((made.SIDE // stride) ** 2 for stride in made.STRIDES)


def _background(channels, side, rng, low, high):
    """Each channel has a level of its own, and slopes gently across the map."""
    slopes = rng.uniform(0, 0.1 * (high - low), (2, channels, 1, 1))
    ramps = np.indices((side, side))[:, None] / side
    levels = rng.uniform(low, high - 0.2 * (high - low), (channels, 1, 1))
    return np.float32(levels + (slopes * ramps).sum(axis=0))


def _with_background(levels, empty, rng, low=-12, high=-9):
    return [
        np.where(level == empty, _background(*level.shape[:2], rng, low, high), level)
        for level in levels
    ]


def _table(objects, rng, objectness, anchors=1):
    rows = made.table(objects, objectness, anchors)
    is_empty = rows[:, 4:].max(axis=1) == 0
    sides = [made.SIDE // stride for stride in made.STRIDES]
    cells = [(np.indices((side, side))[::-1].reshape(2, -1).T + 0.5) / side for side in sides]
    centres = np.concatenate([np.tile(level, (anchors, 1)) for level in cells]) * made.SIDE
    rows[is_empty, :2] = centres[is_empty]
    rows[is_empty, 2:4] = rng.uniform(18, 22, (is_empty.sum(), 2))
    rows[is_empty, 4:] = rng.uniform(0, 1e-4, rows[is_empty, 4:].shape)
    return rows


def v5_table(objects, rng):
    return [_table(objects, rng, 1, 3)]


def v5_maps(objects, rng):
    return _with_background(made.v5_maps(objects), -20, rng)


def v6_maps(objects, rng):
    """As Rockchip exports it: distances, scores after the sigmoid, and their sum."""
    outputs = []
    for level in _with_background(made.distance_levels(objects), -30, rng):
        distances, scores = np.where(level[:4] < -8, -level[:4] / 5, level[:4]), sigmoid(level[4:])
        outputs += [distances, scores, scores.sum(axis=0, keepdims=True).clip(0, 1)]
    return outputs


def v8_table(objects, rng):
    return [_table(objects, rng, 0).T]


def v8_fractions(objects, rng):
    [table] = v8_table(objects, rng)
    table[:4] /= made.SIDE
    return [table]


def v8_maps(objects, rng):
    return _with_background(made.v8_levels(objects), -30, rng, -14, -11)


def _prototypes(rng):
    """The first is positive everywhere, so a mask made of it fills its box."""
    prototypes = _background(32, made.SIDE // 4, rng, -1, 1)
    prototypes[0] += 4
    return prototypes


def _coefficients(count, rng):
    coefficients = rng.normal(0, 0.03, (count, 32))
    coefficients[:, 0] += 1
    return np.float32(coefficients)


def v8_masks(objects, rng):
    table = np.hstack([_table(objects, rng, 0), _coefficients(_CELLS, rng)])
    return [table.T, _prototypes(rng)]


def end_to_end(objects, rng):
    rows = made.padded_rows(objects, 300)
    rows[: len(objects), 4] = np.sort(rng.uniform(0.6, 0.95, len(objects)))[::-1]
    return [rows]


def end_to_end_masks(objects, rng):
    [rows] = end_to_end(objects, rng)
    return [np.hstack([rows, _coefficients(len(rows), rng)]), _prototypes(rng)]


def yolox_table(objects, rng):
    rows = made.yolox_table(objects)
    is_empty = rows[:, 4] < 0.5
    rows[is_empty, :4] = rng.uniform(0.4, 0.6, (is_empty.sum(), 4)) + np.array([0, 0, 1, 1])
    return [rows]


def yolox_maps(objects, rng):
    levels = _with_background(made.yolox_levels(objects), -20, rng)
    for level in levels:
        level[:4] = np.where(level[4] > 0, level[:4], _background(4, level.shape[1], rng, 0.2, 1.5))
    return levels


def _scenario(head, count, encode, cli, seed):
    objects = made.scenes(12)
    tensors = export(cli, "data", made.LETTERBOX)

    def outputs(sample, frame):
        rng = np.random.default_rng([seed, int(sample.stem)])
        arrays = encode(made.letterboxed(objects[sample.source], frame), rng)
        return [np.ascontiguousarray(array, np.float32) for array in arrays]

    keys = {"task": "detection", "head": head, "truth": "truth.json"}
    return Scenario(tensors, keys, [f"output{number}" for number in range(count)], outputs)


_FORMS = {
    "yolov5/table": (1, v5_table),
    "yolov5/maps": (3, v5_maps),
    "yolov6/maps": (9, v6_maps),
    "yolov7/table": (1, v5_table),
    "yolov8/table": (1, v8_table),
    "yolov8/fractions": (1, v8_fractions),
    "yolov8/maps": (3, v8_maps),
    "yolov8/masks": (2, v8_masks),
    "yolov8/end-to-end": (1, end_to_end),
    "yolov8/end-to-end-masks": (2, end_to_end_masks),
    "yolox/table": (1, yolox_table),
    "yolox/maps": (3, yolox_maps),
}
SCENARIOS = {
    f"detection/{form}": partial(_scenario, form.split("/")[0], count, encode)
    for form, (count, encode) in _FORMS.items()
}
OPTION_VALUES = {
    "confidence": 0.123,
    "nms_iou": 0.123,
    "max_boxes": 1,
    "clip": None,  # the opposite of the head's usual
    "multi_label": None,
    "box_format": "yxyx",
    "box_units": None,
    "mask_extent": "tensor",
    "anchors": [[9, 9] * 3] * 3,
    "logits": None,
    "extra_channels": 2,
}
