"""The heads `boxes` and `detr`."""

from functools import partial

import numpy as np

from support import detections as made
from support.scenarios import Scenario
from support.scoring import export

_CLASSES = len(made.IDS)


def _ranked_rows(objects, rng, count=100):
    """x1, y1, x2, y2, score and class, the best first, filled up with zeros."""
    rows = made.padded_rows(objects, count)
    rows[: len(objects), 4] = np.sort(rng.uniform(0.6, 0.95, len(objects)))[::-1]
    return rows


def rows(objects, rng):
    return [_ranked_rows(objects, rng)]


def mmdet(objects, rng):
    table = _ranked_rows(objects, rng)
    return [table[:, :5], table[:, 5].astype(np.int64)]


def detectron2(objects, rng):
    table = _ranked_rows(objects, rng)
    return [table[:, :4], table[:, 5].astype(np.int64), table[:, 4]]


def mask_rcnn(objects, rng):
    masks = np.zeros((100, 1, 28, 28), np.float32)
    masks[: len(objects)] = rng.uniform(0.9, 1, (len(objects), 1, 28, 28))
    return [*detectron2(objects, rng), masks]


def ssd(objects, rng):
    """Decoded boxes, and each class's probability with the background first."""
    table = _ranked_rows(objects, rng, 1000)
    shares = np.zeros((len(table), _CLASSES + 1), np.float32)
    shares[np.arange(len(table)), table[:, 5].astype(int) + 1] = table[:, 4]
    shares[:, 0] = 1 - table[:, 4]
    return [table[:, :4] / made.SIDE, shares]


def tflite_tf1(objects, rng):
    """TFLite_Detection_PostProcess. Past the count lie the boxes of an earlier image."""
    table = _ranked_rows(objects, rng, 10)
    table[len(objects)] = 9, 9, 50, 50, 0.99, 0
    boxes = table[:, [1, 0, 3, 2]] / made.SIDE
    return [boxes, table[:, 5], table[:, 4], np.float32([len(objects)])]


def tflite_tf2(objects, rng):
    boxes, labels, scores, count = tflite_tf1(objects, rng)
    return [scores, boxes, count, labels]


def tensorrt(objects, rng):
    """Its plugin EfficientNMS."""
    table = _ranked_rows(objects, rng)
    return [np.int32([len(objects)]), table[:, :4], table[:, 4], table[:, 5].astype(np.int32)]


def _queries(objects, rng, count, columns):
    logits = rng.normal(-7, 0.5, (count, columns)).astype(np.float32)
    boxes = rng.uniform(0.3, 0.5, (count, 4)).astype(np.float32)
    for query, (label, *box) in enumerate(made.centred(objects)):
        logits[query, label] = rng.uniform(2, 4)
        boxes[query] = np.array(box) / made.SIDE
    return [logits, boxes]


def softmax_detr(objects, rng):
    logits, boxes = _queries(objects, rng, 100, _CLASSES + 1)
    logits[len(objects) :, -1] = rng.uniform(2, 4, len(logits) - len(objects))
    return [logits, boxes]


def sigmoid_detr(objects, rng):
    return _queries(objects, rng, 300, _CLASSES)


def _scenario(head, names, encode, cli, seed):
    objects = made.scenes(12)
    tensors = export(cli, "data", made.LETTERBOX)

    def outputs(sample, frame):
        rng = np.random.default_rng([seed, int(sample.stem)])
        return encode(made.letterboxed(objects[sample.source], frame), rng)

    keys = {"task": "detection", "head": head, "truth": "truth.json"}
    return Scenario(tensors, keys, names, outputs)


_FORMS = [
    ("boxes", rows, ["detections"]),
    ("boxes", mmdet, ["dets", "labels"]),
    ("boxes", detectron2, ["boxes", "classes", "scores"]),
    ("boxes", mask_rcnn, ["boxes", "classes", "scores", "masks"]),
    ("boxes", ssd, ["boxes", "scores"]),
    ("boxes", tflite_tf1, [f"TFLite_Detection_PostProcess{end}" for end in ("", ":1", ":2", ":3")]),
    ("boxes", tflite_tf2, [f"StatefulPartitionedCall:{number}" for number in (1, 3, 0, 2)]),
    ("boxes", tensorrt, ["num_dets", "det_boxes", "det_scores", "det_classes"]),
    ("detr", softmax_detr, ["logits", "pred_boxes"]),
    ("detr", sigmoid_detr, ["logits", "pred_boxes"]),
]
SCENARIOS = {
    f"detection/{head}/{encode.__name__}": partial(_scenario, head, names, encode)
    for head, encode, names in _FORMS
}
OPTION_VALUES = {
    "roles": ["boxes", "scores"],
    "activation": "sigmoid",
    "logits": False,
    "box_extent": "image",
    "image_ids": "names",
}
