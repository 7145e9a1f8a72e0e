"""Whether the transforms make images that the network can take, and that stack into batches."""

import json
from collections.abc import Iterable

from tensormill.core.errors import UserError
from tensormill.ocr.architectures import heights_taken
from tensormill.ocr.context import Findings
from tensormill.ocr.data.outcome import KeptLine
from tensormill.ocr.document import Document, lookup, networks
from tensormill.ocr.splits import (
    SplitConfig,
    Transforms,
    image_shape,
    resize_arguments,
    transforms_of,
)
from tensormill.ocr.transforms import KEEP_KEYS, PAGE_CROPS, WORD_RESIZERS, unknown_transforms

_PYRAMIDS = ("DBFPN", "RSEFPN", "LKPAN")  # which add maps of 1/4 to 1/32 of a page
_COARSEST_STRIDE = 32
_FINEST_STRIDE = 4
_SVTR_WIDTH = 256  # the default of its last embed_dim
_CHANNEL_COUNTS = (1, 3)
_MAKE_ONE_SIZE = WORD_RESIZERS + PAGE_CROPS + ("ClsResizeImg",)


def check_sizes(document: Document, split: str, findings: Findings) -> None:
    transforms = transforms_of(document, split)
    if resize_arguments(transforms):
        _require_channels_first(transforms, split, findings)
    for network in networks(document).values():
        _check_heights(network, _heights(document, split, transforms), split)
        if lookup(network, "Neck", "name") in _PYRAMIDS:
            _check_page(transforms, split)


def mend_unpooled_svtr(document: Document, findings: Findings) -> None:
    """Without its last stage, SVTRNet gives a sequence, and MultiHead must make an image of it."""
    for prefix, network in networks(document).items():
        is_unpooled = (
            lookup(network, "Backbone", "name") == "SVTRNet"
            and lookup(network, "Backbone", "last_stage") is False
            and lookup(network, "Head", "name") == "MultiHead"
            and not lookup(network, "Head", "use_pool")
        )
        if not is_unpooled:
            continue
        width = lookup(network, "Backbone", "embed_dim", 2) or _SVTR_WIDTH
        remedy = f"{prefix}Head.use_pool is true, and {prefix}Backbone.out_channels is {width}"
        findings.error(
            "config",
            f"{prefix}Backbone has no last_stage, so its output does not fit MultiHead, and "
            f"training stops at its first step. It fits if {remedy}.",
            remedy,
        )
        network["Head"]["use_pool"] = True
        network["Backbone"]["out_channels"] = width


def _require_channels_first(transforms: Transforms, split: str, findings: Findings) -> None:
    shape = image_shape(transforms)
    if shape and shape[0] in _CHANNEL_COUNTS:
        return
    written = resize_arguments(transforms).get("image_shape")
    message = (
        f"{split}: image_shape is {written!r:.60}, and resizing takes channels, height and width, "
        "such as [3, 48, 320]."
    )
    if not shape or shape[-1] not in _CHANNEL_COUNTS:
        raise UserError(message)
    height, width, channels = shape  # the order that RecConAug takes
    shape[:] = [channels, height, width]
    findings.error("config", message, f"{split}'s image_shape is {shape}")


def _heights(document: Document, split: str, transforms: Transforms) -> dict[int, str]:
    """The heights that the split's images get, each with the key that sets it."""
    sampler = lookup(document, split, "sampler") if split == "Train" else None
    scales = lookup(sampler, "scales")
    if not isinstance(scales, list):
        shape = image_shape(transforms)
        if not shape:
            return {}
        _, height, _ = shape
        return {height: "image_shape"}
    step = lookup(sampler, "divided_factor", 1) or 16
    heights = {}
    for scale in scales:
        height = lookup(scale, 1) if isinstance(scale, list) else scale
        if type(height) is int and type(step) is int:
            heights[height // step * step] = "sampler.scales"
    return heights


def _check_heights(network: Document, heights: dict[int, str], split: str) -> None:
    taken = heights_taken(network, is_training=split == "Train")
    if taken is None:
        return
    for height, key in heights.items():
        if height not in taken:
            span = f"{taken[0]} to {taken[-1]}" if taken[0] > 1 else f"at most {taken[-1]}"
            when = "first step" if split == "Train" else "first evaluation"
            raise UserError(
                f"{split}: {key} makes images {height:,} high, and {network['Backbone']['name']} "
                f"takes {span}, as it must reduce them to one row. "
                f"Training stops at its {when}. Use the height of the pretrained weights: 48 for "
                "PP-OCRv3 and later, and 32 before."
            )


def _check_page(transforms: Transforms, split: str) -> None:
    # A loss compares maps of the image's size. In evaluation the pyramid's levels need only match.
    max_shortfall = 0 if split == "Train" else _FINEST_STRIDE - 1
    size_keys = dict.fromkeys(PAGE_CROPS, "size") | {"DetResizeForTest": "image_shape"}
    for name, key in size_keys.items():
        size = lookup(transforms, name, key)
        if not isinstance(size, list):
            continue
        sets_height_only = name == "DetResizeForTest" and transforms[name].get("keep_ratio")
        sides = size[:1] if sets_height_only else size
        shortfalls = [-side % _COARSEST_STRIDE for side in sides if type(side) is int]
        if any(shortfall > max_shortfall for shortfall in shortfalls):
            raise UserError(
                f"{split}: {name}'s {key} is {size}, at which the detector's feature maps do not "
                f"line up, so training stops. Make each side a multiple of {_COARSEST_STRIDE}."
            )


class ShapeWatcher:
    """Watches a split's samples for two that differ in what its transforms leave as it is."""

    def __init__(self, split: SplitConfig) -> None:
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
            or unknown_transforms(transforms)
            or any(name in transforms for name in _MAKE_ONE_SIZE)
            or ("image_shape" in for_test and not for_test.get("keep_ratio"))
        )

    def add(self, samples: Iterable[KeptLine]) -> None:
        if self.difference or not (self._keeps_boxes or self._padded_to or self._keeps_size):
            return
        for sample in samples:
            shapes = self._shapes_of(sample)
            if not self._first:
                self._first = shapes
            differing = [name for name in shapes if shapes[name] != self._first[name]]
            if differing:
                self.difference = " and in ".join(differing)
                return

    def _shapes_of(self, sample: KeptLine) -> dict[str, object]:
        shapes: dict[str, object] = {}
        if self._keeps_size:
            shapes["size"] = sample.size
        if self._padded_to:
            _, new_height, min_width = self._padded_to
            width, height = sample.size
            shapes["width, under eval_mode"] = max(min_width, new_height * width // height)
        if self._keeps_boxes:
            corners = [len(box["points"]) for box in json.loads(sample.label)]
            shapes["number of boxes or corners"] = (len(corners), max(corners))
        return shapes


def mend_stacking(document: Document, split: str, difference: str, findings: Findings) -> None:
    """`difference` is how the split's samples differ in shape. Eval's batch size becomes 1."""
    loader = document[split]["loader"]
    if not difference or loader["batch_size_per_card"] == 1 or "collate_fn" in loader:
        return
    message = (
        f"{split}'s samples differ in {difference}, so they do not stack into batches of "
        f"{loader['batch_size_per_card']:,}, and training stops"
    )
    if split == "Train":
        remedy = "Crop or resize the images to one size, and keep only arrays of one shape."
        findings.error("batches", f"{message}. {remedy}")
        return
    message += " at its first evaluation. Set Eval.loader.batch_size_per_card to 1."
    findings.error("batches", message, "Eval's batch size is 1")
    loader["batch_size_per_card"] = 1
