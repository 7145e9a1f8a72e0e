"""Following a sample through the transforms, from the dataset to what KeepKeys hands on.

A fault with one right repair is reported and then mended in place, as the traps of YAML are.
"""

from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean
from tensormill.ocr.configs.document import Document, copied, lookup
from tensormill.ocr.configs.splits import MULTI_SCALE, SIMPLE, dataset_class, transforms_of
from tensormill.ocr.data.label_rules import text_encoder
from tensormill.ocr.findings import Findings
from tensormill.ocr.transforms import catalog
from tensormill.ocr.transforms.catalog import KEEP_KEYS, MULTI_ENCODER, WORD_RESIZERS, Transforms

# A loss or a metric takes a batch's entries by their places.
_READ_OF_WORDS = {
    "CTCLoss": ("image", "label", "length"),
    "MultiLoss": ("image", "label_ctc", "label_gtc", "length"),
    "RecMetric": ("image", "label"),
}
_READ_OF_PAGES = {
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


def mend_keys(document: Document, split: str, findings: Findings) -> None:
    _mend_dataset_class(document, split, findings)
    transforms = transforms_of(document, split)
    if catalog.unknown(transforms):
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
        made |= {"valid_ratio"}
    _mend_names(kept, made, split, findings)
    _mend_order(kept, made, document, split, findings)


def _mend_dataset_class(document: Document, split: str, findings: Findings) -> None:
    """MultiScaleDataSet resizes each image itself, to the size that a sampler asks for."""
    dataset, transforms = document[split]["dataset"], transforms_of(document, split)
    resizer, name = _resizer(transforms), dataset["name"]
    is_multi_scale = dataset_class(document, split) == MULTI_SCALE
    has_sampler = split == "Train" and "sampler" in document[split]
    if is_multi_scale and not has_sampler:
        message = f"{split}'s {name} works only in Train, with a sampler. Use {SIMPLE}."
        if dataset.get("ds_width"):  # its lines have two more columns
            findings.error("config", message)
        else:
            findings.error("config", message, f"{split} is a {SIMPLE}")
            dataset["name"] = SIMPLE
    elif is_multi_scale and resizer:
        raise UserError(f"{split}'s {name} resizes images itself. Remove {resizer}.")
    elif has_sampler and not is_multi_scale:
        message = f"{split}'s sampler works only with {MULTI_SCALE}, not with {name}."
        if resizer or dataset_class(document, split) != SIMPLE:
            raise UserError(f"{message} Remove the sampler.")
        findings.error("config", message, f"{split} is a {MULTI_SCALE}")
        dataset["name"] = MULTI_SCALE


def _mend_resizing(document: Document, split: str, kept: list[str], findings: Findings) -> None:
    transforms, steps = transforms_of(document, split), document[split]["dataset"]["transforms"]
    names = [next(iter(step)) for step in steps]
    if resizer := _resizer(transforms):
        is_early = MULTI_ENCODER in names[names.index(resizer) :]
        if is_early and "valid_ratio" in kept:
            findings.error(
                "config",
                f"{split}: {MULTI_ENCODER} discards the valid_ratio that {resizer} made before "
                f"it, {_EFFECT}. Put {resizer} after it.",
                f"{split}'s {resizer} comes just before {KEEP_KEYS}",
            )
            steps.insert(len(steps) - 2, steps.pop(names.index(resizer)))
    elif dataset_class(document, split) != MULTI_SCALE:
        message = f"{split}: no transform resizes the images"
        message += f" or makes the valid_ratio in keep_keys, {_EFFECT}" * ("valid_ratio" in kept)
        message += f". Put a RecResizeImg before {KEEP_KEYS}."
        other = "Eval" if split == "Train" else "Train"
        if (step := _resizing_step(document, other)) is None:
            raise UserError(message)
        findings.error("config", message, f"{split} resizes its images as {other} does")
        steps.insert(len(steps) - 1, step)


def _resizer(transforms: Transforms) -> str | None:
    return next((name for name in WORD_RESIZERS if name in transforms), None)


def _resizing_step(document: Document, split: str) -> dict[str, Any] | None:
    transforms = transforms_of(document, split) if document[split] else {}
    if (name := _resizer(transforms)) is None:
        return None
    shared = ("image_shape", "padding")  # unlike eval_mode, which lets the widths differ
    return {name: {key: copied(one) for key, one in transforms[name].items() if key in shared}}


def _keys_made(transforms: Transforms, split: str) -> frozenset[str]:
    keys = catalog.FROM_DATASET
    for name, arguments in transforms.items():
        if (needed := catalog.NEEDS.get(name)) and needed not in keys:
            remedy = "after DetLabelEncode" if needed == "polys" else f"before {MULTI_ENCODER}"
            raise UserError(f"{split}: {name} finds no {needed}, {_EFFECT}. Put it {remedy}.")
        keys = catalog.keys_after(name, arguments, keys)
    return keys


def _as_made(key: str, made: frozenset[str]) -> str | None:
    return next((one for one in (key, _OTHER_NAME.get(key)) if one in made), None)


def _mend_names(kept: list[str], made: frozenset[str], split: str, findings: Findings) -> None:
    for place, key in enumerate(kept):
        if key in made:
            continue
        message = f"{split}: keep_keys has {key}, which no transform makes, {_EFFECT}."
        if meant := _as_made(key, made):
            repair = f"{split}'s keep_keys has {meant} for {key}"
            findings.error("config", f"{message} These transforms call it {meant}.", repair)
            kept[place] = meant
            continue
        maker = next((name for name, keys in catalog.MAKES.items() if key in keys), None)
        remedy = f" Add {maker}." if maker else did_you_mean(key, made) or " Remove it."
        raise UserError(message + remedy)


def _mend_order(
    kept: list[str], made: frozenset[str], document: Document, split: str, findings: Findings
) -> None:
    reader = str(lookup(document, "Loss" if split == "Train" else "Metric", "name"))
    read = (_READ_OF_PAGES if "polys" in made else _READ_OF_WORDS).get(reader, ())
    wanted = [one for key in read if (one := _as_made(key, made))]
    if len(wanted) == len(read) and kept[: len(wanted)] != wanted:
        findings.error(
            "config",
            f"{split}: {reader} takes keep_keys by their places, so they must begin "
            f"[{', '.join(wanted)}], not [{', '.join(kept[: len(wanted)])}].",
            f"{split}'s keep_keys are in the order that {reader} takes them",
        )
        kept[:] = [*wanted, *(key for key in kept if key not in wanted)]
