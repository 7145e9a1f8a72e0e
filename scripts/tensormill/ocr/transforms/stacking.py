"""Samples become a batch only if their arrays have the same shapes."""

import json
from collections.abc import Iterable

from tensormill.ocr.configs.document import lookup
from tensormill.ocr.configs.splits import Split
from tensormill.ocr.data.outcome import Kept
from tensormill.ocr.time_steps import image_shape
from tensormill.ocr.transforms import catalog
from tensormill.ocr.transforms.catalog import KEEP_KEYS, PAGE_CROPS, WORD_RESIZERS

_FIXED_SIZE = (*WORD_RESIZERS, *PAGE_CROPS, "ClsResizeImg")


class Shapes:
    """Watches a split's samples for two that differ in what its transforms leave as it is."""

    def __init__(self, split: Split) -> None:
        self.difference = ""  # in words
        self._first: dict[str, object] = {}
        transforms = split.transforms
        kept = lookup(transforms, KEEP_KEYS, "keep_keys")
        self._keeps_boxes = "DetLabelEncode" in transforms and "polys" in str(kept)
        self._padded_to = None  # eval_mode pads narrow words, and leaves wide ones as they are
        if lookup(transforms, "RecResizeImg", "eval_mode"):
            self._padded_to = image_shape(transforms)
        for_test = transforms.get("DetResizeForTest", {})
        self._keeps_size = not (
            split.is_multi_scale
            or catalog.unknown(transforms)
            or any(name in transforms for name in _FIXED_SIZE)
            or ("image_shape" in for_test and not for_test.get("keep_ratio"))
        )

    def add(self, samples: Iterable[Kept]) -> None:
        if self.difference or not (self._keeps_boxes or self._padded_to or self._keeps_size):
            return
        for shapes in map(self._of, samples):
            self._first = self._first or shapes
            if differing := [name for name in shapes if shapes[name] != self._first[name]]:
                self.difference = " and in ".join(differing)
                return

    def _of(self, kept: Kept) -> dict[str, object]:
        shapes: dict[str, object] = {"size": kept.size} if self._keeps_size else {}
        if self._padded_to:
            _, height, least = self._padded_to
            shapes["width, under eval_mode"] = max(least, height * kept.size[0] // kept.size[1])
        if self._keeps_boxes:
            corners = [len(box["points"]) for box in json.loads(kept.label)]
            shapes["number of boxes or corners"] = (len(corners), max(corners))
        return shapes
