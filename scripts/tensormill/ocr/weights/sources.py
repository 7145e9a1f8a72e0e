"""The weight files that a config loads, in the order that training loads them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import examples
from tensormill.ocr.configs.document import Document, lookup, networks, optional
from tensormill.ocr.configs.yaml_text import Key, dotted
from tensormill.ocr.findings import Findings
from tensormill.ocr.paths import Locator, is_address, without_secrets
from tensormill.ocr.weights.files import PARAMS

PRETRAINED: Key = ("Global", "pretrained_model")
CHECKPOINTS: Key = ("Global", "checkpoints")
_WHOLE = (PRETRAINED, CHECKPOINTS)  # which load every network
_SIBLINGS = (".pdopt", ".states", ".pdema")
_INFERENCE = ".pdiparams"
_ARCHIVES = (".tar", ".tgz", ".gz", ".zip", ".rar", ".7z")
_OTHER_FORMATS = (".onnx", ".pt", ".pth", ".safetensors", ".nb", ".om")


@dataclass(frozen=True)
class WeightSource:
    key: Key  # of the config
    network: str  # the prefix that loading adds to the file's names
    path: Path


def weight_keys(document: Document, findings: Findings) -> Iterator[tuple[Key, str]]:
    """Each key that names weights, with its network."""
    for prefix, network in networks(document).items():
        if prefix and network.get("pretrained"):
            yield ("Architecture", "Models", prefix[:-1], "pretrained"), prefix
        elif (
            prefix
            and network.get("freeze_params")
            and not any(lookup(document, *key) for key in _WHOLE)
        ):
            findings.warn(
                "weights",
                f"{prefix[:-1]} is frozen and has no weights, so the student is taught by random "
                f"values. Set Architecture.Models.{prefix}pretrained.",
            )
        if lookup(network, "Backbone", "pretrained"):
            findings.skip("weights", "the backbone downloads its own, which are not fetched here")
    if lookup(document, *CHECKPOINTS):
        if lookup(document, *PRETRAINED):
            message = "Global.checkpoints is set, so Global.pretrained_model is ignored."
            findings.warn("weights", message)
        yield CHECKPOINTS, ""
    elif lookup(document, *PRETRAINED):
        yield PRETRAINED, ""


def find_weights(document: Document, key: Key, locator: Locator, findings: Findings) -> Path | None:
    """The .pdparams file. None for an address, which is never fetched."""
    name, written = dotted(key), optional(document, str, *key) or ""
    if is_address(written):
        address = without_secrets(written)
        findings.skip("weights", f"{address} is not fetched. Download it, and name it as {name}")
        return None
    prefix = written.removesuffix(PARAMS)
    if prefix != written and PARAMS in prefix:
        message = f"{name}: PaddleOCR cuts every {PARAMS} out of this path. Give it with no suffix."
        findings.error("weights", message, f"{name} has no suffix")
    if not os.path.isfile(locator.root / (prefix + PARAMS)):
        prefix = _prefix_meant(name, prefix, locator.root, findings)
    return locator.find("weights", name, prefix + PARAMS, hints_end_in=PARAMS)


def _prefix_meant(name: str, written: str, root: Path, findings: Findings) -> str:
    meant, path = written, root / written.replace("\\", "/")
    _refuse_inference_model(name, written, path)
    if os.path.isdir(path):
        inside = sorted(file.stem for file in path.glob(f"*{PARAMS}"))
        if len(inside) != 1:
            remedy = f"Add one of {examples(inside)}." if inside else f"It has no {PARAMS} file."
            raise UserError(f"{name}: {written} is a folder, and PaddleOCR wants a file. {remedy}")
        meant = f"{written.rstrip('/')}/{inside[0]}"
    elif written.endswith(_SIBLINGS):
        meant = written.rpartition(".")[0]
    elif os.path.isfile(path) and not os.path.isfile(f"{path}{PARAMS}"):
        remedy = f"Rename it to {path.name}{PARAMS}."
        if path.suffix in _ARCHIVES:
            remedy = f"Unpack it, and name the {PARAMS} file in it."
        elif path.suffix in _OTHER_FORMATS:
            remedy = f"A {path.suffix} file cannot be trained. Get the model's {PARAMS} file."
        raise UserError(f"{name}: training looks for {written}{PARAMS}, not {written}. {remedy}")
    if meant != written:
        message = f"{name}: training looks for {written}{PARAMS}. Write {meant}."
        findings.error("weights", message, f"{name} names {meant}")
    return meant


def _refuse_inference_model(name: str, written: str, path: Path) -> None:
    """Whether its folder, its prefix or one of its files is named."""
    if os.path.isdir(path):
        is_exported = any(path.glob(f"*{_INFERENCE}")) and not any(path.glob(f"*{PARAMS}"))
    else:
        prefixes = (path, os.path.splitext(path)[0])
        is_exported = any(os.path.isfile(f"{prefix}{_INFERENCE}") for prefix in prefixes)
    if is_exported or written.endswith((_INFERENCE, ".pdmodel")):
        raise UserError(
            f"{name}: {written} is an exported inference model, which cannot be fine-tuned. "
            f"Get the trained model, with its {PARAMS} file."
        )
