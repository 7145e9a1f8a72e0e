"""Heads decode a model's outputs into what a task measures."""

from tensormill.scoring.catalog import TASK_INFO
from tensormill.scoring.heads.base import Expected, Head, Settings
from tensormill.scoring.heads.boxes import Boxes
from tensormill.scoring.heads.ctc import Ctc
from tensormill.scoring.heads.dense import ClassMap, Pixels
from tensormill.scoring.heads.detr import Detr
from tensormill.scoring.heads.python import Python, Unchanged
from tensormill.scoring.heads.tokens import Span, Tags, Text
from tensormill.scoring.heads.vectors import Embedding, Scores
from tensormill.scoring.heads.yolo import YoloV5, YoloV8, YoloX

HEADS: dict[str, type[Head]] = {
    "scores": Scores,
    "embedding": Embedding,
    "boxes": Boxes,
    "yolov5": YoloV5,
    "yolov8": YoloV8,
    "yolox": YoloX,
    "detr": Detr,
    "class-map": ClassMap,
    "pixels": Pixels,
    "ctc": Ctc,
    "text": Text,
    "span": Span,
    "tags": Tags,
    "unchanged": Unchanged,
}


def make_head(settings: Settings, expected: Expected) -> Head:
    usual = TASK_INFO[settings["task"]].heads[0]
    chosen = settings.use("head", usual)
    if isinstance(chosen, dict):
        return Python(chosen["python"], HEADS[usual](settings, expected))
    return HEADS[chosen](settings, expected)
