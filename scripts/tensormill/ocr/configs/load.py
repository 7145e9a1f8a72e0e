"""From a file and its overrides to the config that training would use."""

from dataclasses import dataclass
from typing import Any

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.ocr.configs.document import Document, copied, count, lookup, networks, required
from tensormill.ocr.configs.lookalikes import refuse_other_configs
from tensormill.ocr.configs.overrides import apply_overrides, missed_aliases
from tensormill.ocr.configs.traps import mend_traps
from tensormill.ocr.configs.yaml_text import Key, dotted, read_config
from tensormill.ocr.findings import Findings
from tensormill.ocr.settings import Settings
from tensormill.sources.location import require_existing

_SECTIONS = ("Global", "Architecture", "Loss", "Optimizer", "PostProcess", "Metric", "Train")


@dataclass(frozen=True)
class PaddleConfig:
    document: Document
    # Each alias that an override did not reach: its holder in `document`, which may yet be moved,
    # its key there, and the override's value.
    missed: list[tuple[Any, Any, Any]]


def load_config(settings: Settings, findings: Findings) -> PaddleConfig:
    require_existing(settings.config)
    if not settings.config.is_file():
        raise UserError(f"{settings.config} is not a file. Name PaddleOCR's .yml config.")
    parsed = read_config(settings.config, findings)
    document = parsed.value
    refuse_other_configs(settings.config, document)
    if not isinstance(document, dict) or not set(_SECTIONS) & set(document):
        raise UserError(
            f"{settings.config} has no Global, Architecture or Train section. "
            "Name the config that you give to tools/train.py."
        )
    for key in parsed.repeated:
        findings.warn("config", f"{dotted(key)} is given twice, and the last one counts.")
    changed = apply_overrides(document, settings.overrides, findings)
    for section in _SECTIONS:
        required(document, dict, section)
    if "Eval" not in document:
        message = "the config has no Eval section, which training needs, if only an empty one."
        findings.error("config", message, "the config has an empty Eval section")
        document["Eval"] = None
    mend_traps(document, findings)
    networks(document)
    with findings.catching("config"):
        count(document, "Global", "epoch_num")
    if lookup(document, "Optimizer", "lr", "learning_rate") == 0:
        findings.error("config", "the learning rate is 0, so nothing is learnt. Raise it.")
    _warn_of_character_type(document, findings)
    missed, own = _missed(document, parsed.anchored, changed, findings), copied(document)
    return PaddleConfig(own, [(lookup(own, *key[:-1]), key[-1], missed[key]) for key in missed])


def _missed(
    document: Document, anchored: list[list[Key]], changed: list[Key], findings: Findings
) -> dict[Key, Any]:
    missed: dict[Key, Any] = {}
    for key in changed:
        others = [one for one in missed_aliases(document, anchored, key) if one not in changed]
        if others:
            names = examples([dotted(other) for other in others])
            findings.warn(
                "config",
                f"-o {dotted(key)} does not reach its anchor's other uses: {names} "
                f"stays {lookup(document, *others[0])!r:.60}.",
                f"{names} follows {dotted(key)}",
            )
            missed |= dict.fromkeys(others, lookup(document, *key))
    return missed


def _warn_of_character_type(document: Document, findings: Findings) -> None:
    kind = lookup(document, "Global", "character_type")
    if kind == "EN_symbol" or (kind == "en" and document["Global"].get("character_dict_path")):
        findings.warn(
            "config",
            f"PaddleOCR 2.0 takes its characters from `character_type: {kind}`. Later versions, "
            "and this check, go by character_dict_path alone.",
        )
