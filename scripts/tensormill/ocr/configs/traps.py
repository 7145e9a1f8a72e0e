"""Values that YAML or PaddleOCR reads otherwise than their writer meant.

Each is reported and then mended in place, so that the later checks find what lies behind it.
"""

import re

from tensormill.core.phrases import did_you_mean
from tensormill.ocr.configs.document import Document, assign, lookup, texts
from tensormill.ocr.configs.splits import DATASETS
from tensormill.ocr.configs.yaml_text import Key, dotted
from tensormill.ocr.findings import Findings

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d{1,3}")
_ESCAPES = dict(zip("\0\a\b\t\n\v\f\r\x1b\x85\xa0\u2028\u2029", "0abtnvfreN_LP", strict=True))
_PATH_KEYS = frozenset(
    ("pretrained_model", "checkpoints", "pretrained", "character_dict_path", "data_dir")
) | {"label_file_list", "save_model_dir"}


def mend_traps(document: Document, findings: Findings) -> None:
    for key, _ in list(texts(document)):
        if not isinstance(text := lookup(document, *key), str):
            continue  # an alias of one that is mended already
        if _PATH_KEYS.intersection(key):
            _mend_path(document, key, text, findings)
        elif _NUMBER.fullmatch(text) and key[0] in ("Global", "Optimizer", "Loss", "Architecture"):
            assign(document, key, float(text))
            # PaddleOCR converts some of them itself, but a learning rate only for this schedule.
            is_converted = lookup(document, "Optimizer", "lr", "name") == "LinearWarmupCosine"
            (findings.error if "lr" in key and not is_converted else findings.warn)(
                "config",
                f"{dotted(key)}: YAML reads {text} as text. Write it as {_decimal(text)}.",
                f"{dotted(key)} is a number",
            )
    _warn_of_misspelt_weights(document, findings)
    _mend_dataset_names(document, findings)


def _decimal(number: str) -> str:
    digits, exponent = number.lower().split("e")
    return f"{digits}{'' if '.' in digits else '.0'}e{int(exponent):+}"


def _mend_path(document: Document, key: Key, text: str, findings: Findings) -> None:
    name = dotted(key)
    if text in ("None", "none") and key[-1] not in ("data_dir", "save_model_dir"):
        assign(document, key, None)
        message = f"{name}: YAML reads {text} as text, so training looks for that file. Write null."
        findings.error("config", message, f"{name} is null")
    elif _ESCAPES.keys() & set(text):
        typed = "".join(f"\\{_ESCAPES[c]}" if c in _ESCAPES else c for c in text)
        assign(document, key, typed)
        findings.error(
            "config",
            f'{name}: in double quotes, the backslashes of "{typed}" make control characters. '
            "Use single quotes or forward slashes.",
            f"{name} has no control characters",
        )


def _mend_dataset_names(document: Document, findings: Findings) -> None:
    by_lower_case = {name.lower(): name for name in DATASETS}
    for key in (("Train", "dataset", "name"), ("Eval", "dataset", "name")):
        written = str(lookup(document, *key))
        if (meant := by_lower_case.get(written.lower(), written)) != written:
            assign(document, key, meant)
            message = f"{dotted(key)}: PaddleOCR has no {written}. Write {meant}."
            findings.error("config", message, f"{dotted(key)} is {meant}")


def _warn_of_misspelt_weights(document: Document, findings: Findings) -> None:
    section = document["Global"]
    for name, value in section.items():
        is_near = name != "pretrained_model" and did_you_mean(str(name), ["pretrained_model"])
        is_path = isinstance(value, str) and str(name).lower().startswith("pre")
        if is_near and is_path and not section.get("pretrained_model"):
            message = f"Global.{name} is never read, so those weights are not loaded.{is_near}"
            findings.warn("config", message)
