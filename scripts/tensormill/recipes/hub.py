"""A Hugging Face model's files: in a local folder, or fetched from the hub once."""

import fnmatch
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensormill.core.atomic import link_or_copy
from tensormill.core.digests import file_digest, value_digest
from tensormill.core.errors import UserError
from tensormill.sources.location import local_path
from tensormill.sources.staged import FILES

# Google's BERT has other names for these inputs.
SYNONYMS = {"input_mask": "attention_mask", "segment_ids": "token_type_ids"}
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")
_SETTINGS = (".json", ".txt", ".model")  # never .py, so that there is no remote code to run
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def usual_name(name: str) -> str:
    """Of an input. A model that came from TensorFlow has :0 after it."""
    return SYNONYMS.get(name := name.removesuffix(":0"), name)


def local_model(name: str) -> Path | None:
    """None for a name on the hub. As in transformers, a folder of that name comes first."""
    path = local_path(name)
    return path if path.exists() or name.endswith(".txt") or not _HUB_NAME.fullmatch(name) else None


def fetch(name: str, out: Path, with_weights: bool) -> dict[str, Any]:
    """What a manifest records of the files, and their `path` unless they are in `out`."""
    if path := local_model(name):
        revision = None
    else:
        snapshot, names = _download(name, with_weights)
        revision = snapshot.name
        (out / FILES).mkdir()
        for one in names:  # links, so that they outlive the hub's cache and take no more room
            link_or_copy((snapshot / one).resolve(), out / FILES / one)
    top = path or out / FILES
    files = [top / one for one in _chosen(os.listdir(top), with_weights)] if top.is_dir() else [top]
    digest = value_digest({one.name: file_digest(one) for one in files if one.is_file()})
    return {"name": name, "revision": revision, "sha256": digest, "path": path and str(path)}


def files_of(answer: Mapping[str, Any], folder: Path) -> Path:
    """`folder` holds the answer."""
    return Path(answer["path"] or folder / FILES)


def model_facts(folder: Path) -> dict[str, Any]:
    """What scores need to read its outputs: the names of its classes, and a CTC model's letters."""
    config = _settings(folder / "config.json")
    facts: dict[str, Any] = {"architecture": (config.get("architectures") or [None])[0]}
    labels = config.get("id2label") or {}
    if names := [labels.get(str(index)) for index in range(len(labels))]:
        facts["classes"] = names if all(names) and names[0] != "LABEL_0" else None
    if (facts["architecture"] or "").endswith("ForCTC"):
        indexes = _settings(folder / "vocab.json")
        if indexes and all(isinstance(index, int) for index in indexes.values()):
            tokens = {index: token for token, index in indexes.items()}
            count = config.get("vocab_size") or len(tokens)
            facts["letters"] = [_letter(tokens.get(index, "")) for index in range(count)]
    return facts


def _letter(token: str) -> str:
    """The blank and the other special tokens write nothing."""
    return " " if token == "|" else "" if re.fullmatch(r"<.+>|\[.+\]", token) else token


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError, RecursionError):
        raise UserError(f"{path} is damaged. Download or save the model again.") from None


def _chosen(names: list[str], with_weights: bool) -> list[str]:
    settings = [name for name in names if name.endswith(_SETTINGS)]
    forms = (fnmatch.filter(names, form) for form in _WEIGHTS if with_weights)
    return sorted(settings + next(filter(None, forms), []))


def _download(name: str, with_weights: bool) -> tuple[Path, list[str]]:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    repository, _, revision = name.partition("@")
    try:
        for form in (
            _WEIGHTS if with_weights else [""]
        ):  # the older form only if the newer is missing
            wanted = [*(f"*{suffix}" for suffix in _SETTINGS), *filter(None, [form])]
            snapshot = Path(
                snapshot_download(
                    repository,
                    revision=revision or None,
                    allow_patterns=wanted,
                    ignore_patterns=["*/*"],
                )
            )
            if form and any(snapshot.glob(form)):
                break
    except Exception as error:  # its errors can hold addresses with tokens, so only the kind
        raise UserError(
            f"{name} is no folder here, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name and the network, set HF_ENDPOINT to a "
            "mirror or HF_TOKEN for a private model, or name a folder that holds it."
        ) from None
    return snapshot, _chosen(os.listdir(snapshot), with_weights)
