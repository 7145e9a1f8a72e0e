"""The tasks, heads and measures by name, for the config and the report. No NumPy here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

KINDS = ("images", "texts", "audio")


class TaskInfo(NamedTuple):
    heads: tuple[str, ...]  # the first takes what a Python head returns
    measures: tuple[str, ...]
    keys: tuple[str, ...]  # of the config, beside those that every task takes
    needs_truth: bool = True
    batch: int = 1  # samples at a time. Only a row for each sample can be split safely
    kinds: tuple[str, ...] = ("images",)


COCO_MEASURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
TASK_INFO = {
    "classification": TaskInfo(
        ("scores",), ("top1", "top5", "f1", "matthews"), ("background", "subset"), False, 32, KINDS
    ),
    "detection": TaskInfo(
        ("boxes", "yolov5", "yolov8", "yolox", "detr"),
        (*COCO_MEASURES, *(f"mask_{name}" for name in COCO_MEASURES)),
        (
            *("classes", "class_ids", "protocol", "confidence", "nms_iou", "max_boxes"),
            *("multi_label", "clip", "box_format", "box_units", "anchors", "roles"),
        ),
    ),
    "segmentation": TaskInfo(
        ("class-map",),
        ("miou", "pixel_accuracy"),
        ("classes", "ignore", "reduce_zero_label", "mask_ids", "align_corners"),
    ),
    "restoration": TaskInfo(("pixels",), ("psnr", "ssim"), ("luma", "border", "value_range")),
    "transcription": TaskInfo(
        ("ctc", "text"),
        ("exact_match", "wer", "cer"),
        ("dictionary", "blank", "ignore_case", "ignore_spaces", "ignore_punctuation"),
        kinds=("images", "audio"),
    ),
    "answering": TaskInfo(("span",), ("f1", "exact_match"), ("max_tokens",), False, 8, ("texts",)),
    "tagging": TaskInfo(
        ("tags",), ("f1", "precision", "recall", "accuracy"), ("classes",), False, 8, ("texts",)
    ),
    "retrieval": TaskInfo(
        ("embedding",), ("map", "rank1", "rank5", "rank10"), ("normalize",), False, 32
    ),
    "verification": TaskInfo(("embedding",), ("accuracy",), (), True, 32),
    "tensors": TaskInfo(("unchanged",), (), (), False, 1, KINDS),
}
# Of any task that has `against`.
AGREEMENT_MEASURES = ("cosine_min", "cosine_mean", "max_error", "mean_error")
LOWER_IS_BETTER = ("wer", "cer", "max_error", "mean_error")
_HEADINGS = {"top1": "top-1", "top5": "top-5"}
_IN_BRIEF = ("ap", "ap50", "ap75", "mask_ap")


def headline(task: str, kind: str) -> str:
    """What `drop` and the interval are about. Speech is judged by its words."""
    return "wer" if (task, kind) == ("transcription", "audio") else TASK_INFO[task].measures[0]


def heading(measure: str) -> str:
    return _HEADINGS.get(measure, measure)


def shown(measure: str, value: float | None, sign: str = "") -> str:
    """A `sign` of + is for differences."""
    if value is None:
        return ""
    if measure in AGREEMENT_MEASURES:
        return f"{value:{sign}.6g}"
    if measure == "psnr":
        return f"{value:{sign}.3f} dB"
    return f"{value:{sign}.2%}" if measure.startswith("top") else f"{value:{sign}.4f}"


def main_measures(score: Mapping[str, Any]) -> list[str]:
    """Those of a score.json that go in one line. One with no task is a classifier's."""
    task = score.get("task", "classification")
    names = _IN_BRIEF if task == "detection" else TASK_INFO[task].measures or AGREEMENT_MEASURES
    return [name for name in names if name in score]
