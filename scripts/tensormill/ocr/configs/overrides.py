"""`-o KEY=VALUE`, as PaddleOCR applies it."""

from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.ocr.configs.document import Document, lookup
from tensormill.ocr.configs.yaml_text import Key, dotted, parse
from tensormill.ocr.findings import Findings

# PaddleOCR reads these, though most configs leave them out.
_OPTIONAL = {
    "Global": "pretrained_model checkpoints character_dict_path use_space_char seed distributed "
    "use_gpu use_npu use_xpu use_mlu use_gcu use_amp amp_level amp_dtype scale_loss use_sync_bn "
    "use_dynamic_loss_scaling use_wandb use_visualdl to_static eval_batch_epoch "
    "calc_epoch_interval save_inference_dir infer_img",
    "dataset": "ratio_list delimiter ext_op_transform_idx label_file_list",
    "loader": "use_shared_memory collate_fn",
    "Head": "out_channels mid_channels",
    "Backbone": "disable_se small_stride large_stride",
    "Optimizer": "clip_norm clip_norm_global weight_decay regularizer",
    "lr": "name warmup_epoch",
}


def apply_overrides(document: Document, groups: list[list[str]], findings: Findings) -> list[Key]:
    """Return the keys that were set."""
    if lost := [word.partition("=")[0] for group in groups[:-1] for word in group]:
        findings.warn(
            "config",
            f"a later -o discards the earlier ones, so {examples(lost)} had no effect. "
            "Put every override after one -o.",
        )
    changed = []
    for name, value in dict(map(_key_and_value, groups[-1] if groups else ())).items():
        key = tuple(name.split("."))
        settings: dict[Key, Any] = {key: value}
        if len(key) == 1 and isinstance(value, dict) and isinstance(document.get(name), dict):
            settings = {(name, inner): item for inner, item in value.items()}
        for key, item in settings.items():
            _set(document, key, item, findings)
            changed.append(key)
    return changed


def missed_aliases(document: Document, anchored: list[list[Key]], key: Key) -> list[Key]:
    """The places that shared an anchor with `key`, and that kept the old value."""
    shared = [other for places in anchored if key in places for other in places]
    return [
        other for other in shared if lookup(document, *other) not in (None, lookup(document, *key))
    ]


def _key_and_value(word: str) -> tuple[str, Any]:
    name, *values = word.strip().split("=")
    if not values:
        raise UserError(
            f"-o {name:.80} has no value. Write KEY=VALUE, with no spaces around the =."
        )
    if len(values) > 1:
        raise UserError(f"-o {name}: PaddleOCR allows no = in a value. Set it in the config file.")
    return name, parse(values[0], f"-o {name}").value


def _set(document: Document, key: Key, value: Any, findings: Findings) -> None:
    section = document
    for depth, part in enumerate(key[:-1]):
        if part not in section:
            remedy = did_you_mean(part, map(str, section)) or " Add it to the config file."
            raise UserError(f"-o {dotted(key)}: the config has no section {part}.{remedy}")
        section = section[part]
        if not isinstance(section, dict):
            raise UserError(
                f"-o {dotted(key)}: {dotted(key[: depth + 1])} has no keys, and -o cannot reach "
                "into a list. Give its whole value, or edit the config file."
            )
    known = [*map(str, section), *_OPTIONAL.get(key[-2] if key[1:] else "", "").split()]
    if key[-1] not in known:
        findings.warn(
            "config",
            f"-o {dotted(key)} adds a new key, which PaddleOCR accepts and may never read."
            + did_you_mean(str(key[-1]), known),
        )
    section[key[-1]] = value
