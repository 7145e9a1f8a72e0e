"""How many time steps a CTC model has, which limits the labels that it can learn."""

import operator
from collections.abc import Sequence
from typing import Any

from tensormill.ocr.backbones import POOLED_IN_TRAINING, POOLED_STEPS
from tensormill.ocr.configs.document import Document, lookup, main_network


def steps_needed(label: Sequence[Any]) -> int:
    """A blank must separate equal neighbours."""
    return len(label) + sum(map(operator.eq, label, label[1:]))


def resizing(transforms: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return transforms.get("RecResizeImg") or transforms.get("SVTRRecResizeImg") or {}


def image_shape(transforms: dict[str, dict[str, Any]]) -> list[int] | None:
    """Channels, height and width, where the usual resizing gives them."""
    shape = resizing(transforms).get("image_shape")
    if not isinstance(shape, list) or len(shape) != 3:
        return None
    return shape if all(type(side) is int and side > 0 for side in shape) else None


def how_to_gain_steps(document: Document, split: str) -> str:
    """The remedy for labels that need more."""
    name = lookup(main_network(document), "Backbone", "name")
    if split == "Eval":
        return "They can never be read rightly. Widen Eval's image_shape, or split those images."
    if name in POOLED_IN_TRAINING:
        return (
            f"Their loss is 0. {name} has {POOLED_STEPS} time steps in training at any width, so "
            "split those images into shorter lines."
        )
    key = "Train.sampler.scales" if "sampler" in document[split] else "image_shape"
    return f"Their loss is 0. Widen {key}, or split those images."


def time_steps(document: Document, shape: list[int] | None, is_training: bool) -> int | None:
    """For the usual backbones. The model check measures it, for these and for any other."""
    network = main_network(document)
    backbone = network.get("Backbone")
    name = lookup(backbone, "name")
    if name in POOLED_IN_TRAINING and is_training:
        return POOLED_STEPS
    if shape is None or network.get("Transform"):
        return None
    halved = -(-shape[2] // 2)  # by the first convolution
    if name == "MobileNetV3":
        is_large = lookup(backbone, "model_name") == "large"
        halves_again = is_large and lookup(backbone, "large_stride", 0) == 2
    elif name in ("MobileNetV1Enhance", *POOLED_IN_TRAINING):
        halves_again = name in POOLED_IN_TRAINING or lookup(backbone, "last_conv_stride") == [1, 2]
    else:
        return None
    return (-(-halved // 2) if halves_again else halved) // 2  # the last pooling
