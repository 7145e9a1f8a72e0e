"""What PaddleOCR's usual transforms add to a sample, which is a dict, and what they need in it."""

from typing import Any

Transforms = dict[str, dict[str, Any]]  # each one's arguments, by its name

KEEP_KEYS, MULTI_ENCODER = "KeepKeys", "MultiLabelEncode"
WORD_RESIZERS = ("RecResizeImg", "SVTRRecResizeImg")
PAGE_CROPS = ("EastRandomCropData", "RandomCrop")

FROM_DATASET = frozenset(("img_path", "image", "label", "ext_data"))
_BOXES = ("polys", "texts", "ignore_tags")
_ON_BOXES = ("IaaAugment", "CopyPaste", "RandomPerspective", *PAGE_CROPS)
_ON_IMAGE = (
    *("DecodeImage", "NormalizeImage", "ToCHWImage", "ClsResizeImg", "ColorJitter", "RecAug"),
    *("RecConAug", "SVTRRecAug", "RandAugment", "BaseDataAugmentation"),
)
MAKES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_ON_IMAGE, *_ON_BOXES, "ClsLabelEncode", KEEP_KEYS), ()),
    **dict.fromkeys(WORD_RESIZERS, ("valid_ratio",)),
    **dict.fromkeys(("SARLabelEncode", "NRTRLabelEncode"), ("length",)),
    "CTCLabelEncode": ("length", "label_ace"),
    MULTI_ENCODER: ("length", "label_ctc"),
    "DetLabelEncode": _BOXES,
    "DetResizeForTest": ("shape",),
    "MakeBorderMap": ("threshold_map", "threshold_mask"),
    "MakeShrinkMap": ("shrink_map", "shrink_mask"),
}
NEEDS = {
    **dict.fromkeys((*_ON_BOXES, "MakeBorderMap", "MakeShrinkMap"), "polys"),
    "RecConAug": "ext_data",
}


def keys_after(name: str, arguments: dict[str, Any], keys: frozenset[str]) -> frozenset[str]:
    if name == MULTI_ENCODER:  # it starts a new dict
        second = "label_gtc" if arguments.get("gtc_encode") else "label_sar"
        keys = frozenset(("img_path", "image", second))
    return keys.union(MAKES[name])


def unknown(transforms: Transforms) -> list[str]:
    return [name for name in transforms if name not in MAKES]
