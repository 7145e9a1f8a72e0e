"""What a model's sentence-transformers files say: how its texts are read, pooled and compared.

modules.json lists the steps from a text to its embedding, and each step after the transformer has
its settings in a folder of its own. Names that we do not know are kept as they are, so that only a
score that would have to apply them refuses the model.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from tensormill.recipes.model_settings import damaged, read_settings

FACT = "sentence_model"  # its key in `hub.model_facts`
_MODULES = "modules.json"
_SETTINGS = "config_sentence_transformers.json"
# Early releases named the transformer's settings after its family.
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# Older files have a switch for each mode. Several modes are joined in this order.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_SUBFOLDER = re.compile(r"\w[\w.-]*")


class _Module(NamedTuple):
    kind: str  # the name of its class, such as Pooling
    folder: str


@dataclass(frozen=True, kw_only=True)
class SentenceModel:
    pooling: tuple[str, ...] = ()  # the modes, whose vectors are joined. Empty if no file says
    width: int | None = None  # of a token's vector
    include_prompt: bool = True  # whether a prefix's tokens are pooled too
    further_modules: tuple[str, ...] = ()  # beside transformer and pooling: Dense, Normalize
    max_length: int | None = None  # in tokens. Newer models leave it to their tokenizer
    lower_case: bool = False  # whether texts are lower-cased, whatever the tokenizer does
    prompts: dict[str, str] = field(default_factory=dict)  # prefixes, by names such as "query"
    default_prompt: str = ""  # the prefix of every text, unless another is chosen
    similarity: str = "cosine"
    truncate_dim: int | None = None  # how many of an embedding's first values are kept
    activation: str | None = None  # of a cross-encoder's logit, such as Sigmoid or Identity

    @classmethod
    def from_facts(cls, facts: Mapping[str, Any]) -> Self | None:
        """From what `hub.model_facts` gave, which may have been through JSON."""
        if FACT not in facts:
            return None
        fields = dict(facts[FACT])
        for key in ("pooling", "further_modules"):
            fields[key] = tuple(fields[key])
        return cls(**fields)


def read_sentence_model(folder: Path) -> SentenceModel | None:
    """None if sentence-transformers did not save this model."""
    modules = _modules(folder)
    try:
        settings = read_settings(folder / _SETTINGS)
        activation = _activation(settings, read_settings(folder / "config.json"))
        if not modules and not activation:
            return None
        pooling = _pooling_settings(folder, modules)
        transformer = _transformer_settings(folder)
        prompts = {name: text for name, text in (settings.get("prompts") or {}).items() if text}
        kinds = [module.kind for module in modules]
        return SentenceModel(
            pooling=_pooling_modes(pooling),
            width=_count(
                pooling.get("embedding_dimension") or pooling.get("word_embedding_dimension")
            ),
            include_prompt=bool(pooling.get("include_prompt", True)),
            further_modules=tuple(kind for kind in kinds if kind not in ("Transformer", "Pooling")),
            max_length=_max_length(transformer),
            lower_case=bool(transformer.get("do_lower_case")),
            prompts=prompts,
            default_prompt=prompts.get(settings.get("default_prompt_name"), ""),
            similarity=settings.get("similarity_fn_name") or "cosine",
            truncate_dim=_count(settings.get("truncate_dim")),
            activation=activation,
        )
    except (AttributeError, TypeError, ValueError):  # a setting of the wrong type
        raise damaged(folder) from None


def pooling_files(folder: Path) -> list[str]:
    """The files in subfolders that `read_sentence_model` reads, relative to `folder`."""
    return _pooling_files(_modules(folder))


def _pooling_files(modules: list[_Module]) -> list[str]:
    return [
        f"{module.folder}/config.json"
        for module in modules
        if module.kind == "Pooling" and _SUBFOLDER.fullmatch(module.folder)
    ]


def _modules(folder: Path) -> list[_Module]:
    path = folder / _MODULES
    if not path.is_file():
        return []
    try:
        entries = json.loads(path.read_bytes())
        return [_Module(_class_name(entry["type"]), str(entry["path"])) for entry in entries]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise damaged(path) from None


def _class_name(import_path: str) -> str:
    """The classes have moved between releases, and kept their names."""
    return import_path.rpartition(".")[2]


def _pooling_settings(folder: Path, modules: list[_Module]) -> dict[str, Any]:
    files = _pooling_files(modules)
    return read_settings(folder / files[0]) if files else {}


def _pooling_modes(settings: Mapping[str, Any]) -> tuple[str, ...]:
    if not settings:
        return ()
    modes = settings.get("pooling_mode")
    if modes:
        return (modes,) if isinstance(modes, str) else tuple(modes)
    switched_on = [mode for key, mode in _POOLING_SWITCHES.items() if settings.get(key)]
    return tuple(switched_on) or ("mean",)


def _transformer_settings(folder: Path) -> dict[str, Any]:
    for family in _FAMILIES:
        settings = read_settings(folder / f"sentence_{family}_config.json")
        if settings:
            return settings
    return {}


def _max_length(transformer: Mapping[str, Any]) -> int | None:
    for_texts = (transformer.get("processing_kwargs") or {}).get("text", {})
    return _count(for_texts.get("max_length") or transformer.get("max_seq_length"))


def _activation(settings: Mapping[str, Any], config: Mapping[str, Any]) -> str | None:
    """Releases have kept it in three places. The newest comes first."""
    import_path = (
        settings.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
    )
    return _class_name(import_path) if import_path else None


def _count(value: Any) -> int | None:
    return None if value is None else int(value)
