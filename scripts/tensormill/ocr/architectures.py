"""What is known of PaddleOCR's usual networks without building them."""

import math
import operator
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensormill.core.errors import UserError
from tensormill.ocr.document import Document, dotted, lookup, main_network, required_count
from tensormill.ocr.splits import ceil_div
from tensormill.ocr.trial.protocol import CrnnSpec

# In training these pool any image to one row of 40 time steps.
_POOLED_IN_TRAINING = ("PPLCNetV3", "PPLCNetV4", "PPHGNet_small", "PPHGNetV2_B4")
_POOLED_STEPS = 40

_MOBILENET_SCALES = (0.35, 0.5, 0.75, 1.0, 1.25)
_MOBILENET_STRIDES = {"small": [2, 2, 2, 2], "large": [1, 2, 2, 2]}  # the defaults
_SCHEDULES = (
    "Const Linear Cosine LinearWarmupCosine Step Piecewise CyclicalCosine OneCycle "
    "DecayLearningRate MultiStepDecay TwoStepCosine"
)
_USUAL_NAMES = {
    ("Optimizer", "name"): ("Adam", "AdamW", "Momentum", "RMSProp", "Adadelta"),
    ("Optimizer", "lr", "name"): (None, *_SCHEDULES.split()),
    ("PostProcess", "name"): ("CTCLabelDecode",),
    ("Metric", "name"): ("RecMetric",),
}


class _KnownBackbone(NamedTuple):
    name: str
    model_types: tuple[str, ...]  # a detector's backbone may differ from one of the same name
    pattern: str  # of a tensor's name that it has, and that the others lack

    def is_in(self, names: list[str]) -> bool:
        return any(map(re.compile(self.pattern).match, names))


_WORDS = ("rec", "cls")
_PAGES = ("det",)
_BOTH = _WORDS + _PAGES
_KNOWN_BACKBONES = (
    _KnownBackbone("MobileNetV3", _WORDS, r"blocks\.\d+\.expand_conv\."),
    _KnownBackbone("MobileNetV3", _PAGES, r"stage\d+\.\d+\.expand_conv\."),
    _KnownBackbone("MobileNetV1Enhance", _WORDS, r"block_list\.\d+\._depthwise_conv\."),
    _KnownBackbone("PPLCNetV4", _WORDS, r"blocks\d+\.\d+\.token_mixer\."),
    _KnownBackbone("PPLCNetV4", _PAGES, r"blocks_s\d+\.\d+\.token_mixer\."),
    _KnownBackbone("ResNet", _WORDS, r"bb_\d+_\d+\."),
    _KnownBackbone("ResNet_vd", _PAGES, r"bb_\d+_\d+\."),
    _KnownBackbone("ResNet", _PAGES, r"res\d+[a-z]\w*\.conv\d"),
    _KnownBackbone("RepSVTR", _WORDS, r"features\.\d+\.token_mixer\."),
    _KnownBackbone("RepSVTR_det", _PAGES, r"features\.\d+\.token_mixer\."),
    _KnownBackbone("SVTRNet", _WORDS, r"blocks\d+\.\d+\.mixer\."),
    _KnownBackbone("SVTRv2", _WORDS, r"stages\.\d+\.blocks\.\d+\.mixer\."),
    _KnownBackbone("PPLCNetV3", _BOTH, r"blocks\d+\.\d+\.dw_conv\.(conv_kxk|reparam_conv)\."),
    _KnownBackbone("PPHGNet_small", _BOTH, r"stages\.\d+\.blocks\.\d+\.aggregation_conv"),
    _KnownBackbone("PPHGNetV2_B4", _BOTH, r"stages\.\d+\.blocks\.\d+\.aggregation_squeeze"),
)


def has_backbone_of(network: Document, names: list[str]) -> bool | None:
    """Whether tensors with these names, less `backbone.`, are the network's. None if not known."""
    name = lookup(network, "Backbone", "name")
    for backbone in _KNOWN_BACKBONES:
        if backbone.name == name and network.get("model_type") in backbone.model_types:
            return backbone.is_in(names)
    return None


def backbone_with(names: list[str]) -> str | None:
    """The name of the backbone that has tensors with these names."""
    for backbone in _KNOWN_BACKBONES:
        if backbone.is_in(names):
            return backbone.name
    return None


def heights_taken(network: Document, is_training: bool) -> range | None:
    """Those that a recogniser's backbone reduces to the single row that its neck needs."""
    name = lookup(network, "Backbone", "name")
    needs_one_row = (
        lookup(network, "Neck", "name") == "SequenceEncoder"
        or lookup(network, "Head", "name") == "MultiHead"
    )
    if not needs_one_row or lookup(network, "Head", "use_pool") or network.get("Transform"):
        return None
    if name in _POOLED_IN_TRAINING and is_training:
        return None
    stride, window = _vertical_reduction(network.get("Backbone"))
    if type(stride) is not int or type(window) is not int or window < 1:
        return None
    # Paddle pools fewer rows than the window into one too, but PPLCNetV4 asserts that it has all.
    lowest = stride * (window - 1) + 1 if name == "PPLCNetV4" else 1
    highest = stride * (2 * window - 1)
    return range(lowest, highest + 1)


def _vertical_reduction(backbone: Any) -> tuple[Any, Any]:
    """The stride of its convolutions together, and the window of its last pooling, if known."""
    name = lookup(backbone, "name")
    if name in _POOLED_IN_TRAINING:
        return 16, 3
    if name == "ResNet":
        return 16, 2
    if name == "MobileNetV3":
        size = lookup(backbone, "model_name") or "small"
        default = _MOBILENET_STRIDES["small" if size == "small" else "large"]
        strides = lookup(backbone, f"{size}_stride") or default
        if _are_strides(strides):
            return 2 * math.prod(strides), 2
    if name == "MobileNetV1Enhance" and backbone.get("last_conv_stride", 1) in (1, [1, 2]):
        if backbone.get("last_pool_type") != "avg":
            return 16, 2
        return 16, lookup(backbone, "last_pool_kernel_size", 0) or 3
    return None, None


def _are_strides(value: Any) -> bool:
    return isinstance(value, list) and all(stride in (1, 2) for stride in value)


def time_steps(document: Document, shape: list[int] | None, is_training: bool) -> int | None:
    """How many a CTC model has, which limits the labels that it can learn.

    This knows the usual backbones. The model check measures it, for these and for any other.
    """
    network = main_network(document)
    backbone = network.get("Backbone")
    name = lookup(backbone, "name")
    if name in _POOLED_IN_TRAINING and is_training:
        return _POOLED_STEPS
    if shape is None or network.get("Transform"):
        return None
    if name == "MobileNetV3":
        is_large = lookup(backbone, "model_name") == "large"
        halves_again = is_large and lookup(backbone, "large_stride", 0) == 2
    elif name == "MobileNetV1Enhance":
        halves_again = lookup(backbone, "last_conv_stride") == [1, 2]
    elif name in _POOLED_IN_TRAINING:
        halves_again = True
    else:
        return None
    _, _, width = shape
    width = ceil_div(width, 2)  # the first convolution
    if halves_again:
        width = ceil_div(width, 2)
    return width // 2  # the last pooling


def steps_needed(label: Sequence[Any]) -> int:
    """A blank must separate equal neighbours."""
    return len(label) + sum(map(operator.eq, label, label[1:]))


def how_to_gain_steps(document: Document, split: str) -> str:
    """The remedy for labels that need more time steps."""
    if split == "Eval":
        return "They can never be read rightly. Widen Eval's image_shape, or split those images."
    name = lookup(main_network(document), "Backbone", "name")
    if name in _POOLED_IN_TRAINING:
        return (
            f"Their loss is 0. {name} has {_POOLED_STEPS} time steps in training at any width, so "
            "split those images into shorter lines."
        )
    key = "Train.sampler.scales" if "sampler" in document[split] else "image_shape"
    return f"Their loss is 0. Widen {key}, or split those images."


def is_crnn(document: Document) -> bool:
    """Whether tensormill can build it itself: MobileNetV3, an optional BiLSTM and a CTC head."""
    network = document["Architecture"]
    return (
        lookup(network, "Backbone", "name") == "MobileNetV3"
        and lookup(network, "Neck", "name") == "SequenceEncoder"
        and lookup(network, "Neck", "encoder_type") in ("rnn", "fc", "reshape")
        and lookup(network, "Head", "name") == "CTCHead"
        and network.get("model_type") == "rec"
        and not network.get("Transform")
        and lookup(document, "Loss", "name") == "CTCLoss"
    )


def crnn_spec(document: Document) -> CrnnSpec:
    backbone = document["Architecture"]["Backbone"]
    size = backbone.get("model_name", "small")
    scale = backbone.get("scale", 0.5)
    if size not in ("small", "large") or scale not in _MOBILENET_SCALES:
        raise UserError(
            f"PaddleOCR has no MobileNetV3 {size} at scale {scale!r}. Make Backbone.model_name "
            f"small or large, and its scale one of {', '.join(map(str, _MOBILENET_SCALES))}."
        )
    strides = backbone.get(f"{size}_stride") or _MOBILENET_STRIDES[size]
    if not _are_strides(strides) or len(strides) != 4:
        raise UserError(f"Backbone.{size}_stride must list four strides, such as [1, 2, 2, 2].")

    def optional_count(*key: str) -> int | None:
        if lookup(document, "Architecture", *key) is None:
            return None
        return required_count(document, "Architecture", *key)

    return CrnnSpec(
        size=size,
        scale=scale,
        strides=strides,
        has_gates=not backbone.get("disable_se"),
        encoder=document["Architecture"]["Neck"]["encoder_type"],
        hidden=optional_count("Neck", "hidden_size") or 48,
        middle=optional_count("Head", "mid_channels"),
        channels=optional_count("in_channels") or 3,
    )


def untried_names(document: Document) -> list[str]:
    """The parts that tensormill's own CRNN leaves out, if they are not PaddleOCR's usual ones."""
    untried = []
    for key, usual in _USUAL_NAMES.items():
        name = lookup(document, *key)
        if name not in usual:
            untried.append(f"{dotted(key)}: {name}")
    return untried
