"""The architectures that tensormill builds itself: MobileNetV3, an optional BiLSTM, a CTC head."""

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import Document, count, lookup
from tensormill.ocr.configs.yaml_text import dotted
from tensormill.ocr.trial.request import CrnnSpec

_SCALES = (0.35, 0.5, 0.75, 1.0, 1.25)
_DEFAULT_STRIDES = {"small": [2, 2, 2, 2], "large": [1, 2, 2, 2]}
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


def untried_names(document: Document) -> list[str]:
    """The parts that tensormill's own trial leaves out, if they are not PaddleOCR's usual ones."""
    named = {key: lookup(document, *key) for key in _USUAL_NAMES}
    return [f"{dotted(key)}: {one}" for key, one in named.items() if one not in _USUAL_NAMES[key]]


def is_crnn(document: Document) -> bool:
    network = document["Architecture"]
    names = [lookup(network, part, "name") for part in ("Backbone", "Neck", "Head")]
    return (
        names == ["MobileNetV3", "SequenceEncoder", "CTCHead"]
        and network["Neck"].get("encoder_type") in ("rnn", "fc", "reshape")
        and network.get("model_type") == "rec"
        and not network.get("Transform")
        and lookup(document, "Loss", "name") == "CTCLoss"
    )


def crnn_spec(document: Document) -> CrnnSpec:
    backbone = document["Architecture"]["Backbone"]
    size, scale = backbone.get("model_name", "small"), backbone.get("scale", 0.5)
    if size not in tuple(_DEFAULT_STRIDES) or scale not in _SCALES:
        raise UserError(
            f"PaddleOCR has no MobileNetV3 {size} at scale {scale!r}. Make Backbone.model_name "
            f"small or large, and its scale one of {', '.join(map(str, _SCALES))}."
        )
    strides = backbone.get(f"{size}_stride") or _DEFAULT_STRIDES[size]
    if not isinstance(strides, list) or len(strides) != 4 or not all(s in (1, 2) for s in strides):
        raise UserError(f"Backbone.{size}_stride must list four strides, such as [1, 2, 2, 2].")

    def number(*key: str) -> int | None:
        is_given = lookup(document, "Architecture", *key) is not None
        return count(document, "Architecture", *key) if is_given else None

    return CrnnSpec(
        size=size,
        scale=scale,
        strides=strides,
        has_gates=not backbone.get("disable_se"),
        encoder=document["Architecture"]["Neck"]["encoder_type"],
        hidden=number("Neck", "hidden_size") or 48,
        middle=number("Head", "mid_channels"),
        channels=number("in_channels") or 3,
    )
