"""From a file and its overrides to the config that training would use.

A value that YAML or PaddleOCR reads otherwise than its writer meant is reported and then mended in
place, so that the later checks find what lies behind it.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.text import detect_encoding, is_utf8, read_text
from tensormill.ocr.context import Findings
from tensormill.ocr.document import (
    Document,
    Key,
    ParsedYaml,
    assign,
    copied,
    dotted,
    lookup,
    networks,
    parse_yaml,
    require_key,
    required,
    required_count,
    texts,
)
from tensormill.ocr.splits import DATASETS, SPLITS
from tensormill.sources.location import require_existing

MAX_BYTES = 1_000_000

_SECTIONS = ("Global", "Architecture", "Loss", "Optimizer", "PostProcess", "Metric", "Train")
# PaddleOCR reads these, though most configs leave them out. By the section that holds them.
_OPTIONAL_KEYS = {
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
_PATH_KEYS = {
    "pretrained_model",
    "checkpoints",
    "pretrained",
    "character_dict_path",
    "data_dir",
    "label_file_list",
    "save_model_dir",
}
_SECTIONS_WITH_NUMBERS = ("Global", "Optimizer", "Loss", "Architecture")
_REC_METRICS = ("acc", "norm_edit_dis")  # what RecMetric gives
_EXPONENT_FORM = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}")
# The letter that makes each control character, after a backslash in YAML's double quotes.
_ESCAPES = dict(zip("\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029", "0abtnvfreN_LP", strict=True))


class OtherConfigError(UserError):
    """Nothing is wrong with the file, but it is not one that can be checked."""


@dataclass(frozen=True)
class MissedAlias:
    """A use of an anchor that an override did not reach."""

    holder: Any  # the dict or list itself, since a repair may move it within the document
    key: Any
    value: Any  # the override's


@dataclass(frozen=True)
class PaddleConfig:
    document: Document
    missed_aliases: list[MissedAlias]


def load_config(path: Path, overrides: list[list[str]], findings: Findings) -> PaddleConfig:
    parsed = _read(path, findings)
    document = parsed.value
    _refuse_other_configs(path, document)
    if not isinstance(document, dict) or not set(_SECTIONS) & set(document):
        raise UserError(
            f"{path} has no Global, Architecture or Train section. "
            "Name the config that you give to tools/train.py."
        )
    for key in parsed.repeated:
        findings.warn("config", f"{dotted(key)} is given twice, and the last one counts.")
    changed = _apply_overrides(document, overrides, findings)

    for section in _SECTIONS:
        required(document, dict, section)
    if "Eval" not in document:
        message = "the config has no Eval section, which training needs, if only an empty one."
        findings.error("config", message, "the config has an empty Eval section")
        document["Eval"] = None
    _mend_texts(document, findings)
    _warn_of_misspelt_weights(document, findings)
    _mend_dataset_names(document, findings)
    networks(document)  # raises if one is malformed
    _check_training_loop(document, findings)
    _check_learning_rate(document, findings)
    _warn_of_character_type(document, findings)

    missed = _missed_aliases(document, parsed.anchored, changed, findings)
    unshared = copied(document)
    aliases = [
        MissedAlias(holder=lookup(unshared, *key[:-1]), key=key[-1], value=value)
        for key, value in missed.items()
    ]
    return PaddleConfig(unshared, aliases)


def _read(path: Path, findings: Findings) -> ParsedYaml:
    require_existing(path)
    if not path.is_file():
        raise UserError(f"{path} is not a file. Name PaddleOCR's .yml config.")
    text = read_text(path, MAX_BYTES)
    data = path.read_bytes()
    if is_utf8(data):
        text = data.decode("utf-8-sig")  # untidied, as PaddleOCR gets it
    elif detect_encoding(data) != "utf-16":  # PyYAML reads that, which has a byte-order mark
        message = f"{path.name} is not in UTF-8, so PaddleOCR cannot load it."
        findings.error("config", message, "the config is saved as UTF-8")
    if path.suffix not in (".yml", ".yaml"):
        message = f"PaddleOCR wants a config's name to end in .yml or .yaml, unlike {path.name}."
        findings.error("config", message, "the config's name ends in .yml")
    return parse_yaml(text, str(path))


def _refuse_other_configs(path: Path, document: Any) -> None:
    """Recognise the YAML files that people take for a training config."""
    if not isinstance(document, dict) or "Architecture" in document:
        return
    remedy = "Name the config that you give to tools/train.py."
    if lookup(document, "Global", "model") and {"mode", "dataset_dir"} & set(document["Global"]):
        output = lookup(document, "Global", "output") or "output"
        raise OtherConfigError(
            f"{path.name} is a PaddleX config, and not PaddleOCR's. PaddleX makes PaddleOCR's "
            f"from it as soon as training starts, and saves that as {output}/config.yaml. Name "
            f"that file, or the config of {document['Global']['model']} in PaddleOCR's configs/."
        )
    if "pipeline_name" in document or lookup(document, "Global", "pipeline_name"):
        raise OtherConfigError(
            f"{path.name} is a PaddleX config of an inference pipeline. {remedy}"
        )
    if "PreProcess" in document:
        raise OtherConfigError(f"{path.name} describes an exported inference model. {remedy}")


def _apply_overrides(document: Document, groups: list[list[str]], findings: Findings) -> list[Key]:
    """Apply `-o KEY=VALUE` as PaddleOCR does. Return the keys that were set."""
    if not groups:
        return []
    *earlier, last = groups
    discarded = [word.partition("=")[0] for group in earlier for word in group]
    if discarded:
        findings.warn(
            "config",
            f"a later -o discards the earlier ones, so {examples(discarded)} had no effect. "
            "Put every override after one -o.",
        )
    changed = []
    overrides = dict(_parse_override(word) for word in last)
    for name, value in overrides.items():
        is_section = "." not in name and isinstance(document.get(name), dict)
        values: dict[Key, Any]
        if is_section and isinstance(value, dict):  # PaddleOCR merges it into the section
            values = {(name, inner): item for inner, item in value.items()}
        else:
            values = {tuple(name.split(".")): value}
        for key, item in values.items():
            _override(document, key, item, findings)
            changed.append(key)
    return changed


def _parse_override(word: str) -> tuple[str, Any]:
    name, *values = word.strip().split("=")
    if not values:
        raise UserError(
            f"-o {name:.80} has no value. Write KEY=VALUE, with no spaces around the =."
        )
    if len(values) > 1:
        raise UserError(f"-o {name}: PaddleOCR allows no = in a value. Set it in the config file.")
    return name, parse_yaml(values[0], f"-o {name}").value


def _override(document: Document, key: Key, value: Any, findings: Findings) -> None:
    *sections, name = key
    section = document
    for depth, part in enumerate(sections, 1):
        if part not in section:
            remedy = did_you_mean(part, map(str, section)) or " Add it to the config file."
            raise UserError(f"-o {dotted(key)}: the config has no section {part}.{remedy}")
        section = section[part]
        if not isinstance(section, dict):
            raise UserError(
                f"-o {dotted(key)}: {dotted(key[:depth])} has no keys, and -o cannot reach "
                "into a list. Give its whole value, or edit the config file."
            )
    known = [str(other) for other in section]
    if sections:
        known += _OPTIONAL_KEYS.get(sections[-1], "").split()
    if name not in known:
        findings.warn(
            "config",
            f"-o {dotted(key)} adds a new key, which PaddleOCR accepts and may never read."
            + did_you_mean(str(name), known),
        )
    section[name] = value


def _missed_aliases(
    document: Document, anchored: list[list[Key]], changed: list[Key], findings: Findings
) -> dict[Key, Any]:
    """The keys that shared an anchor with a changed one and kept the old value, with the new."""
    missed: dict[Key, Any] = {}
    for key in changed:
        new_value = lookup(document, *key)
        shared = [other for keys in anchored if key in keys for other in keys]
        others = [
            other
            for other in shared
            if other not in changed and lookup(document, *other) not in (None, new_value)
        ]
        if others:
            names = examples([dotted(other) for other in others])
            findings.warn(
                "config",
                f"-o {dotted(key)} does not reach its anchor's other uses: {names} "
                f"stays {lookup(document, *others[0])!r:.60}.",
                f"{names} follows {dotted(key)}",
            )
            missed |= dict.fromkeys(others, new_value)
    return missed


def _mend_texts(document: Document, findings: Findings) -> None:
    for key, _ in list(texts(document)):
        text = lookup(document, *key)
        if not isinstance(text, str):
            continue  # an alias of a value that is mended already
        if _PATH_KEYS.intersection(key):
            _mend_path(document, key, text, findings)
        elif _EXPONENT_FORM.fullmatch(text) and key[0] in _SECTIONS_WITH_NUMBERS:
            _mend_number(document, key, text, findings)


def _mend_number(document: Document, key: Key, text: str, findings: Findings) -> None:
    """YAML 1.1 takes 1e-4 for text: a number needs a point, and a sign in its exponent."""
    assign(document, key, float(text))
    digits, exponent = text.lower().split("e")
    if "." not in digits:
        digits += ".0"
    message = f"{dotted(key)}: YAML reads {text} as text. Write it as {digits}e{int(exponent):+}."
    repair = f"{dotted(key)} is a number"
    # PaddleOCR converts some of them itself, but a learning rate only for this schedule.
    if "lr" in key and lookup(document, "Optimizer", "lr", "name") != "LinearWarmupCosine":
        findings.error("config", message, repair)
    else:
        findings.warn("config", message, repair)


def _mend_path(document: Document, key: Key, text: str, findings: Findings) -> None:
    name = dotted(key)
    if text in ("None", "none") and key[-1] not in ("data_dir", "save_model_dir"):
        assign(document, key, None)
        message = f"{name}: YAML reads {text} as text, so training looks for that file. Write null."
        findings.error("config", message, f"{name} is null")
    elif _ESCAPES.keys() & set(text):
        typed = "".join(f"\\{_ESCAPES[char]}" if char in _ESCAPES else char for char in text)
        assign(document, key, typed)
        findings.error(
            "config",
            f'{name}: in double quotes, the backslashes of "{typed}" make control characters. '
            "Use single quotes or forward slashes.",
            f"{name} has no control characters",
        )


def _mend_dataset_names(document: Document, findings: Findings) -> None:
    by_lower_case = {name.lower(): name for name in DATASETS}
    for split in SPLITS:
        key = (split, "dataset", "name")
        written = str(lookup(document, *key))
        meant = by_lower_case.get(written.lower(), written)
        if meant != written:
            assign(document, key, meant)
            message = f"{dotted(key)}: PaddleOCR has no {written}. Write {meant}."
            findings.error("config", message, f"{dotted(key)} is {meant}")


def _warn_of_misspelt_weights(document: Document, findings: Findings) -> None:
    if document["Global"].get("pretrained_model"):
        return
    for name, value in document["Global"].items():
        may_name_weights = isinstance(value, str) and str(name).lower().startswith("pre")
        if name == "pretrained_model" or not may_name_weights:
            continue
        hint = did_you_mean(str(name), ["pretrained_model"])
        if hint:
            message = f"Global.{name} is never read, so those weights are not loaded.{hint}"
            findings.warn("config", message)


def _check_training_loop(document: Document, findings: Findings) -> None:
    """The keys that PaddleOCR's own loop reads. No model check runs that loop."""
    with findings.catching("config"):
        required_count(document, "Global", "epoch_num")
    with findings.catching("config"):
        required(document, str, "Global", "save_model_dir")
    for key in (("Global", "log_smooth_window"), ("Architecture", "algorithm")):
        with findings.catching("config"):
            require_key(document, *key)
    for name in ("print_batch_step", "save_epoch_step", "eval_batch_step"):
        with findings.catching("config"):
            _require_interval(document, name)
    if document["Eval"] and lookup(document, "Metric", "name") == "RecMetric":
        indicator = document["Metric"].get("main_indicator", "acc")
        if indicator not in _REC_METRICS:
            findings.error(
                "config",
                f"Metric.main_indicator is {indicator!r:.60}, so training stops at its first "
                f"evaluation. Make it {' or '.join(_REC_METRICS)}.",
            )


def _require_interval(document: Document, name: str) -> None:
    """The loop divides the number of a step or an epoch by it."""
    require_key(document, "Global", name)
    interval = document["Global"][name]
    if name == "eval_batch_step" and isinstance(interval, list) and len(interval) >= 2:
        if not document["Eval"] or document["Global"].get("eval_batch_epoch"):
            return
        interval = interval[1]  # after the step from which it counts
    if not isinstance(interval, int | float) or interval == 0:
        raise UserError(
            f"Global.{name} gives the interval {interval!r:.60}, at which training stops. "
            "Make it a number of at least 1."
        )


def _check_learning_rate(document: Document, findings: Findings) -> None:
    with findings.catching("config"):
        schedule = required(document, dict, "Optimizer", "lr")
        rate = schedule.get("learning_rate")
        if rate == 0:
            raise UserError("the learning rate is 0, so nothing is learnt. Raise it.")
        if rate is None and schedule.get("name"):
            return  # some schedules have keys of their own
        require_key(document, "Optimizer", "lr", "learning_rate")
        if not isinstance(rate, int | float) or rate < 0:
            raise UserError(
                f"Optimizer.lr.learning_rate must be a number above 0, not {rate!r:.60}. "
                "Correct it."
            )


def _warn_of_character_type(document: Document, findings: Findings) -> None:
    kind = lookup(document, "Global", "character_type")
    if kind == "EN_symbol" or (kind == "en" and document["Global"].get("character_dict_path")):
        findings.warn(
            "config",
            f"PaddleOCR 2.0 takes its characters from `character_type: {kind}`. Later versions, "
            "and this check, go by character_dict_path alone.",
        )
