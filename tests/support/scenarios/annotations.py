"""The keys of the task `detection`. Its scenarios are with its heads."""

SCENARIOS = {}
OPTION_VALUES = {
    "class_ids": "order-from-1",
    "other_classes": "skip",
    "rename_classes": {"0": "zero"},
    "missing_files": "empty",
    "protocol": "voc12",
    "voc_pixels": "mmdet",
    "yolo_rows": "keypoints",
    "drawn_on": "stored",
}
