"""The architectures that tensormill builds itself: MobileNetV3, an optional BiLSTM, a CTC head."""

from dataclasses import dataclass

from tensormill.core.errors import UserError
from tensormill.ocr.configs.document import Document, count, lookup

_SCALES = (0.35, 0.5, 0.75, 1.0, 1.25)
_DEFAULT_STRIDES = {"small": [2, 2, 2, 2], "large": [1, 2, 2, 2]}


@dataclass(frozen=True)
class CrnnSpec:
    size: str  # small or large
    scale: float
    strides: list[int]
    has_gates: bool
    encoder: str  # rnn, fc or reshape
    hidden: int
    middle: int | None  # of a head with two layers
    channels: int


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
