"""A device that runs a detector on the made-up scenes, and checks of the score that it gets."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from support import detections as made
from support.scoring import export, write_results

DETECT = {"task": "detection", "truth": "truth.json"}


def scene_device(cli):
    """Writes a device's results, given a function of an image's objects in the tensor."""
    objects = made.scenes()
    tensors = export(cli, "data", made.LETTERBOX)

    def write(encode, form="bin", folder="npu"):
        def outputs_of(sample, frame):
            return encode(made.letterboxed(objects[sample.source], frame))

        write_results(tensors, outputs_of, form, folder)

    write.objects = objects
    return write


def assert_same_boxes(scenes):
    """That the last score found these objects, and no others."""
    found = json.loads(Path("score/coco_results.json").read_text())
    boxes = sorted((-one["image_id"], *one["bbox"], one["category_id"]) for one in found)
    expected = [
        (number - 70, x1, y1, x2 - x1, y2 - y1, made.IDS[label])
        for number, objects in enumerate(scenes.values())
        for label, x1, y1, x2, y2 in objects
    ]
    assert np.array(boxes) == pytest.approx(np.array(expected), abs=0.15)


def by_pycocotools(truth, kind="bbox"):
    known = COCO(str(truth))
    results = json.loads(Path("score/coco_results.json").read_text())
    if kind == "segm":  # as Detectron2 does, so that a mask's own area counts
        results = [{key: one[key] for key in one if key != "bbox"} for one in results]
    evaluation = COCOeval(known, known.loadRes(results), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return pytest.approx([None if one < 0 else one for one in evaluation.stats], abs=1e-12)
