"""Following a sample, which is a dict, through the transforms to what KeepKeys hands on.

These checks need no data. A fault with one right repair is reported and then mended in place.
"""

from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.ocr.context import Findings
from tensormill.ocr.document import Document, copied, lookup
from tensormill.ocr.splits import (
    MULTI_SCALE,
    SIMPLE,
    Transforms,
    dataset_class,
    has_sampler,
    transforms_of,
)

KEEP_KEYS = "KeepKeys"
MULTI_ENCODER = "MultiLabelEncode"
WORD_RESIZERS = ("RecResizeImg", "SVTRRecResizeImg")
PAGE_CROPS = ("EastRandomCropData", "RandomCrop")
# How much of max_text_length each encoder of texts keeps for its start and end marks.
RESERVED_LENGTH = {
    "CTCLabelEncode": 0,
    MULTI_ENCODER: 2,
    "SARLabelEncode": 2,
    "NRTRLabelEncode": 2,
}

_FROM_DATASET = frozenset(("img_path", "image", "label", "ext_data"))
_ON_BOXES = ("IaaAugment", "CopyPaste", "RandomPerspective", *PAGE_CROPS)
_ON_IMAGE = (
    "DecodeImage",
    "NormalizeImage",
    "ToCHWImage",
    "ClsResizeImg",
    "ColorJitter",
    "RecAug",
    "RecConAug",
    "SVTRRecAug",
    "RandAugment",
    "BaseDataAugmentation",
)
# The keys that each known transform adds to a sample.
_MAKES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_ON_IMAGE + _ON_BOXES, ()),
    "ClsLabelEncode": (),
    KEEP_KEYS: (),
    "RecResizeImg": ("valid_ratio",),
    "SVTRRecResizeImg": ("valid_ratio",),
    "SARLabelEncode": ("length",),
    "NRTRLabelEncode": ("length",),
    "CTCLabelEncode": ("length", "label_ace"),
    MULTI_ENCODER: ("length", "label_ctc"),
    "DetLabelEncode": ("polys", "texts", "ignore_tags"),
    "DetResizeForTest": ("shape",),
    "MakeBorderMap": ("threshold_map", "threshold_mask"),
    "MakeShrinkMap": ("shrink_map", "shrink_mask"),
}
# The key that a transform needs in a sample.
_NEEDS = {
    **dict.fromkeys(_ON_BOXES, "polys"),
    "MakeBorderMap": "polys",
    "MakeShrinkMap": "polys",
    "RecConAug": "ext_data",
}
# A loss or a metric takes a batch's entries by their positions.
_ORDER_FOR_WORDS = {
    "CTCLoss": ("image", "label", "length"),
    "MultiLoss": ("image", "label_ctc", "label_gtc", "length"),
    "RecMetric": ("image", "label"),
}
_ORDER_FOR_PAGES = {
    "DBLoss": ("image", "threshold_map", "threshold_mask", "shrink_map", "shrink_mask"),
    "DetMetric": ("image", "shape", "polys", "ignore_tags"),
}
_OTHER_NAME = {
    "label": "label_ctc",
    "label_ctc": "label",
    "label_gtc": "label_sar",
    "label_sar": "label_gtc",
}
_EFFECT = "so every sample raises a KeyError and training ends in a RecursionError"


def text_encoder(transforms: Transforms) -> str | None:
    return next((name for name in transforms if name in RESERVED_LENGTH), None)


def unknown_transforms(transforms: Transforms) -> list[str]:
    return [name for name in transforms if name not in _MAKES]


def why_not_followed(document: Document, split: str) -> str | None:
    """Why the split's transforms cannot be checked here, if that is so."""
    unknown = unknown_transforms(transforms_of(document, split))
    if not unknown:
        return None
    reason = f"{split}'s transforms include {examples(unknown)}, which only a `checkout` can try"
    hint = did_you_mean(unknown[0], _MAKES) if len(unknown) == 1 else ""
    return f"{reason}.{hint}" if hint else reason


def mend_keys(document: Document, split: str, findings: Findings) -> None:
    _mend_dataset_class(document, split, findings)
    transforms = transforms_of(document, split)
    if unknown_transforms(transforms):
        return
    kept = lookup(transforms, KEEP_KEYS, "keep_keys")
    is_list = isinstance(kept, list) and all(isinstance(key, str) for key in kept)
    if not is_list or list(transforms)[-1] != KEEP_KEYS:
        raise UserError(
            f"{split}'s transforms must end in KeepKeys, with a list such as "
            "`keep_keys: [image, label, length]`."
        )
    if "DecodeImage" not in transforms:
        raise UserError(f"{split}'s images are never decoded. Put DecodeImage first.")
    if text_encoder(transforms):
        _mend_resizing(document, split, kept, findings)
    made = _keys_made(transforms_of(document, split), split)
    if dataset_class(document, split) == MULTI_SCALE:
        made.add("valid_ratio")
    _mend_names(kept, made, split, findings)
    _mend_order(kept, made, document, split, findings)


def _mend_dataset_class(document: Document, split: str, findings: Findings) -> None:
    """MultiScaleDataSet resizes each image itself, to the size that a sampler asks for."""
    dataset = document[split]["dataset"]
    name = dataset["name"]
    resizer = _resizer(transforms_of(document, split))
    is_multi_scale = dataset_class(document, split) == MULTI_SCALE
    if is_multi_scale and not has_sampler(document, split):
        message = f"{split}'s {name} works only in Train, with a sampler. Use {SIMPLE}."
        if dataset.get("ds_width"):  # its lines have two more columns
            findings.error("config", message)
        else:
            findings.error("config", message, f"{split} is a {SIMPLE}")
            dataset["name"] = SIMPLE
    elif is_multi_scale and resizer:
        raise UserError(f"{split}'s {name} resizes images itself. Remove {resizer}.")
    elif has_sampler(document, split) and not is_multi_scale:
        message = f"{split}'s sampler works only with {MULTI_SCALE}, not with {name}."
        if resizer or dataset_class(document, split) != SIMPLE:
            raise UserError(f"{message} Remove the sampler.")
        findings.error("config", message, f"{split} is a {MULTI_SCALE}")
        dataset["name"] = MULTI_SCALE


def _mend_resizing(document: Document, split: str, kept: list[str], findings: Findings) -> None:
    steps = document[split]["dataset"]["transforms"]
    names = [next(iter(step)) for step in steps]
    resizer = _resizer(transforms_of(document, split))
    if resizer:
        index = names.index(resizer)
        if MULTI_ENCODER in names[index:] and "valid_ratio" in kept:
            findings.error(
                "config",
                f"{split}: {MULTI_ENCODER} discards the valid_ratio that {resizer} made before "
                f"it, {_EFFECT}. Put {resizer} after it.",
                f"{split}'s {resizer} comes just before {KEEP_KEYS}",
            )
            steps.insert(-1, steps.pop(index))
    elif dataset_class(document, split) != MULTI_SCALE:
        message = f"{split}: no transform resizes the images"
        if "valid_ratio" in kept:
            message += f" or makes the valid_ratio in keep_keys, {_EFFECT}"
        message += f". Put a RecResizeImg before {KEEP_KEYS}."
        other = "Eval" if split == "Train" else "Train"
        step = _copy_of_resizing(document, other)
        if step is None:
            raise UserError(message)
        findings.error("config", message, f"{split} resizes its images as {other} does")
        steps.insert(-1, step)


def _resizer(transforms: Transforms) -> str | None:
    return next((name for name in WORD_RESIZERS if name in transforms), None)


def _copy_of_resizing(document: Document, split: str) -> dict[str, Any] | None:
    transforms = transforms_of(document, split) if document[split] else {}
    name = _resizer(transforms)
    if name is None:
        return None
    shared = ("image_shape", "padding")  # unlike eval_mode, which lets the widths differ
    return {name: {key: copied(value) for key, value in transforms[name].items() if key in shared}}


def _keys_made(transforms: Transforms, split: str) -> set[str]:
    keys = set(_FROM_DATASET)
    for name, arguments in transforms.items():
        needed = _NEEDS.get(name)
        if needed and needed not in keys:
            remedy = "after DetLabelEncode" if needed == "polys" else f"before {MULTI_ENCODER}"
            raise UserError(f"{split}: {name} finds no {needed}, {_EFFECT}. Put it {remedy}.")
        if name == MULTI_ENCODER:  # it starts a new dict
            second_label = "label_gtc" if arguments.get("gtc_encode") else "label_sar"
            keys = {"img_path", "image", second_label}
        keys.update(_MAKES[name])
    return keys


def _name_as_made(key: str, made: set[str]) -> str | None:
    """What these transforms call that key, if they make it."""
    if key in made:
        return key
    other = _OTHER_NAME.get(key)
    return other if other in made else None


def _mend_names(kept: list[str], made: set[str], split: str, findings: Findings) -> None:
    for index, key in enumerate(kept):
        if key in made:
            continue
        message = f"{split}: keep_keys has {key}, which no transform makes, {_EFFECT}."
        meant = _name_as_made(key, made)
        if meant:
            repair = f"{split}'s keep_keys has {meant} for {key}"
            findings.error("config", f"{message} These transforms call it {meant}.", repair)
            kept[index] = meant
            continue
        for maker, keys in _MAKES.items():
            if key in keys:
                raise UserError(f"{message} Add {maker}.")
        raise UserError(message + (did_you_mean(key, made) or " Remove it."))


def _mend_order(
    kept: list[str], made: set[str], document: Document, split: str, findings: Findings
) -> None:
    reader = str(lookup(document, "Loss" if split == "Train" else "Metric", "name"))
    orders = _ORDER_FOR_PAGES if "polys" in made else _ORDER_FOR_WORDS
    wanted = []
    for key in orders.get(reader, ()):
        name = _name_as_made(key, made)
        if name is None:
            return
        wanted.append(name)
    first = kept[: len(wanted)]
    if first != wanted:
        findings.error(
            "config",
            f"{split}: {reader} takes keep_keys by their places, so they must begin "
            f"[{', '.join(wanted)}], not [{', '.join(first)}].",
            f"{split}'s keep_keys are in the order that {reader} takes them",
        )
        kept[:] = wanted + [key for key in kept if key not in wanted]
