"""Scenes with known objects, and those objects encoded as each detector would give them."""

import json
import math
from pathlib import Path

import numpy as np

from support.files import jpeg, write_tree

IDS, SIDE = [1, 3, 4, 8, 9], 128
LETTERBOX = f"{{extends: yolo, size: {SIDE}}}"
STRIDES = (8, 16, 32)
ANCHORS = [[10, 13, 16, 30, 33, 23], [30, 61, 62, 45, 59, 119], [116, 90, 156, 198, 373, 326]]


def scenes(count=6):
    """Writes data/ and truth.json. Returns each image's objects: class, x1, y1, x2, y2."""
    chance, objects, images, annotations = np.random.default_rng(0), {}, [], []
    for number in range(count):
        name, size = f"{number + 1:03}.jpg", [(240, 160), (150, 250), (200, 200)][number % 3]
        write_tree("data", {name: jpeg(number, size)})
        images.append({"id": 70 - number, "file_name": name, "width": size[0], "height": size[1]})
        objects[name] = []
        for place in range(2):  # far enough apart to lie in different cells
            x, y = (5 + place * side // 2 + int(chance.integers(8)) for side in size)
            w, h = chance.integers(35, 60, 2).tolist()
            label = (number + 2 * place) % len(IDS)
            objects[name].append((label, x, y, x + w, y + h))
            annotations.append(
                {"id": len(annotations) + 1, "image_id": 70 - number, "category_id": IDS[label]}
                | {"bbox": [x, y, w, h], "area": w * h, "iscrowd": 0}
                | {"segmentation": [[x, y, x + w, y, x + w, y + h, x, y + h]]}
            )
    categories = [{"id": one, "name": f"kind{one}"} for one in reversed(IDS)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    Path("truth.json").write_text(json.dumps(document))
    return objects


def letterboxed(objects, frame):
    """Worked out afresh, so that a fault in the export's geometry would show."""
    height, width = frame.source_size
    scale = SIDE / max(height, width)
    new = np.array([round(width * scale), round(height * scale)] * 2)
    return [
        (label, *(np.array(box) * new / ([width, height] * 2) + (SIDE - new) // 2))
        for label, *box in objects
    ]


def centred(objects):
    return [(k, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1) for k, x1, y1, x2, y2 in objects]


def logit(share):
    return np.log(share / (1 - np.asarray(share)))


def table(objects, with_objectness, anchors=1):
    """Each object comes with a weaker near copy, which suppression must remove."""
    count = anchors * sum((SIDE // stride) ** 2 for stride in STRIDES)
    rows = np.zeros((count, 4 + with_objectness + len(IDS)), np.float32)
    rows[:, :4] = SIDE / 2
    for place, (label, x, y, w, h) in enumerate(centred(objects)):
        for row, shift, share in (
            (7 + place, 0, 0.9 - place / 4),
            (50 + place, 1, 0.8 - place / 4),
        ):
            rows[row, :5] = x + shift, y, w, h, with_objectness
            rows[row, 4 + with_objectness + label] = share + (x + y + w) / 1e5  # no ties
    return rows


def empty_levels(channels, value):
    return [np.full((channels, SIDE // s, SIDE // s), value, np.float32) for s in STRIDES]


def v5_levels(objects):
    """Anchors x height x width x values, before the sigmoid."""
    levels = [np.full((3, SIDE // s, SIDE // s, 5 + len(IDS)), -20, np.float32) for s in STRIDES]
    for level, (label, x, y, w, h) in enumerate(centred(objects)):
        stride, anchor = STRIDES[level], 2 - 2 * level
        cell = levels[level][anchor, int(y / stride), int(x / stride)]
        cell[:2] = logit(np.array([(x / stride % 1 + 0.5) / 2, (y / stride % 1 + 0.5) / 2]))
        cell[2:4] = logit(np.sqrt(np.divide([w, h], ANCHORS[level][2 * anchor :][:2])) / 2)
        cell[4] = cell[5 + label] = 3
    return levels


def v5_maps(objects):
    return [np.moveaxis(one, 3, 1).reshape(-1, *one.shape[1:3]) for one in v5_levels(objects)]


def distance_levels(objects):
    """Four distances and the classes' logits, as in YOLOv6 and YOLO26."""
    levels = empty_levels(4 + len(IDS), -30)
    for level, (label, x1, y1, x2, y2) in enumerate(objects):
        stride = STRIDES[level]
        column, row = int((x1 + x2) / 2 / stride), int((y1 + y2) / 2 / stride)
        x, y, cell = column + 0.5, row + 0.5, levels[level][:, row, column]
        cell[:4] = x - x1 / stride, y - y1 / stride, x2 / stride - x, y2 / stride - y
        cell[4 + label] = 3
    return levels


def v8_levels(objects):
    levels = empty_levels(64 + len(IDS), -30)
    for level, plain in zip(levels, distance_levels(objects), strict=True):
        level[64:] = plain[4:]
        for side, row, column in np.argwhere(plain[:4] != -30):
            whole, rest = divmod(plain[side, row, column], 1)
            low = 16 * side + int(whole)
            level[low : low + 2, row, column] = np.log([1 - rest + 1e-9, rest + 1e-9])
    return levels


def yolox_levels(objects):
    levels = empty_levels(5 + len(IDS), -20)
    for one in levels:
        one[:4] = 0
    for level, (label, x, y, w, h) in enumerate(centred(objects)):
        stride = STRIDES[level + 1]
        cell = levels[level + 1][:, int(y / stride), int(x / stride)]
        cell[:4] = x / stride % 1, y / stride % 1, math.log(w / stride), math.log(h / stride)
        cell[4] = cell[5 + label] = 3
    return levels


def yolox_table(objects):
    """As its ONNX export gives it: after the sigmoid, and with the boxes left as they are."""
    rows = np.concatenate([one.reshape(len(one), -1) for one in yolox_levels(objects)], axis=1).T
    return np.concatenate([rows[:, :4], 1 / (1 + np.exp(-rows[:, 4:]))], axis=1)


def padded_rows(objects, count=100):
    """x1, y1, x2, y2, score and class, filled up with zeros."""
    rows = np.zeros((count, 6), np.float32)
    rows[: len(objects)] = [(*box, 0.9, label) for label, *box in objects]
    return rows
