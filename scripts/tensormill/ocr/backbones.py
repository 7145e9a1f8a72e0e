"""What is known of PaddleOCR's usual backbones without building them."""

import math
import re
from collections.abc import Iterable
from typing import Any

from tensormill.ocr.configs.document import Document, lookup

# In training these pool any image to one row of 40 time steps.
POOLED_IN_TRAINING = ("PPLCNetV3", "PPLCNetV4", "PPHGNet_small", "PPHGNetV2_B4")
POOLED_STEPS = 40

_HGNET, _HGNET_V2 = (rf"stages\.\d+\.blocks\.\d+\.aggregation_{x}" for x in ("conv", "squeeze"))
# A tensor's name that each has, and that none of the others has: by backbone, and for a detector.
_TELLTALES = {
    ("MobileNetV3", False): r"blocks\.\d+\.expand_conv\.",
    ("MobileNetV3", True): r"stage\d+\.\d+\.expand_conv\.",
    ("MobileNetV1Enhance", False): r"block_list\.\d+\._depthwise_conv\.",
    ("PPLCNetV4", False): r"blocks\d+\.\d+\.token_mixer\.",
    ("PPLCNetV4", True): r"blocks_s\d+\.\d+\.token_mixer\.",
    ("ResNet", False): r"bb_\d+_\d+\.",
    ("ResNet_vd", True): r"bb_\d+_\d+\.",
    ("ResNet", True): r"res\d+[a-z]\w*\.conv\d",
    ("RepSVTR", False): r"features\.\d+\.token_mixer\.",
    ("RepSVTR_det", True): r"features\.\d+\.token_mixer\.",
    ("SVTRNet", False): r"blocks\d+\.\d+\.mixer\.",
    ("SVTRv2", False): r"stages\.\d+\.blocks\.\d+\.mixer\.",
    **{
        (name, detects): pattern
        for name, pattern in (
            ("PPLCNetV3", r"blocks\d+\.\d+\.dw_conv\.(conv_kxk|reparam_conv)\."),
            ("PPHGNet_small", _HGNET),
            ("PPHGNetV2_B4", _HGNET_V2),
        )
        for detects in (False, True)
    },
}


def has_backbone_of(network: Document, names: Iterable[str]) -> bool | None:
    """Whether tensors with these names, less `backbone.`, are the network's. None if not known."""
    kind = network.get("model_type")
    pattern = _TELLTALES.get((str(lookup(network, "Backbone", "name")), kind == "det"))
    if pattern is None or kind not in ("rec", "det", "cls"):
        return None
    return any(map(re.compile(pattern).match, names))


def backbone_with(names: list[str]) -> str | None:
    for (name, _), pattern in _TELLTALES.items():
        if any(map(re.compile(pattern).match, names)):
            return name
    return None


def heights_taken(network: Document, is_training: bool) -> range | None:
    """Those that a recogniser's backbone reduces to the single row that its neck needs."""
    backbone = network.get("Backbone")
    name, head = lookup(backbone, "name"), lookup(network, "Head")
    is_sequence = lookup(network, "Neck", "name") == "SequenceEncoder"
    if not (is_sequence or lookup(head, "name") == "MultiHead") or lookup(head, "use_pool"):
        return None
    if network.get("Transform") or (name in POOLED_IN_TRAINING and is_training):
        return None
    stride, window = _vertical_reduction(backbone)
    if type(stride) is not int or type(window) is not int or window < 1:
        return None
    # Paddle pools fewer rows than the window into one too, but PPLCNetV4 asserts that it has all.
    least = stride * (window - 1) + 1 if name == "PPLCNetV4" else 1
    return range(least, stride * (2 * window - 1) + 1)


def _vertical_reduction(backbone: Any) -> tuple[Any, Any]:
    """The stride of its convolutions together, and the window of its last pooling, if known."""
    name = lookup(backbone, "name")
    if name in POOLED_IN_TRAINING:
        return 16, 3
    if name == "MobileNetV3":
        size = lookup(backbone, "model_name") or "small"
        strides = lookup(backbone, f"{size}_stride") or [2 if size == "small" else 1, 2, 2, 2]
        if isinstance(strides, list) and all(one in (1, 2) for one in strides):
            return 2 * math.prod(strides), 2
    elif name == "MobileNetV1Enhance" and backbone.get("last_conv_stride", 1) in (1, [1, 2]):
        is_average = backbone.get("last_pool_type") == "avg"
        return 16, (lookup(backbone, "last_pool_kernel_size", 0) or 3) if is_average else 2
    return (16, 2) if name == "ResNet" else (None, None)
