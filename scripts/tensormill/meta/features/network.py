"""The timm network that computes features. Its weights are fetched once, for all shards."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import timm
import torch

from tensormill.core.digests import file_digest
from tensormill.core.errors import UserError
from tensormill.core.phrases import did_you_mean, examples
from tensormill.core.records import write_json
from tensormill.meta.features.shards import MODEL
from tensormill.sources.source_files import File
from tensormill.torchfile.reader import load
from tensormill.torchfile.values import Tensor

_WEIGHTS = "weights.safetensors"
_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")


def fetch_model(out: Path, name: str, weights: File | None, size: int) -> None:
    """Load the network, try it at `size`, and keep its weights without the classifier."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    _require_known(name)
    network = _from_file(name, size, weights) if weights else _downloaded(name, size)
    try:
        with torch.inference_mode():
            width = network(torch.zeros(2, 3, size, size)).flatten(1).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UserError(
            f"{name} cannot take {size}x{size} images ({_briefly(error)}). Raise `size`."
        ) from None

    out.mkdir(parents=True, exist_ok=True)
    tensors = {key: one.contiguous().clone() for key, one in network.state_dict().items()}
    safetensors.torch.save_file(tensors, out / _WEIGHTS)
    record = {
        "timm": name,
        "size": size,
        "features": width,
        "weights_sha256": file_digest(out / _WEIGHTS),
        "file": weights and {"path": weights.origin, "sha256": file_digest(weights.path)},
        "mean": list(network.pretrained_cfg.get("mean", timm.data.IMAGENET_DEFAULT_MEAN)),
        "std": list(network.pretrained_cfg.get("std", timm.data.IMAGENET_DEFAULT_STD)),
        "versions": {"torch": str(torch.__version__), "timm": timm.__version__},
    }
    write_json(out / MODEL, record)


def open_network(folder: Path, name: str, size: int, device: str) -> Any:
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("torch finds no usable GPU here. Check the driver, or set `device` to cpu.")
    # TF32 would make a GPU's features differ from a CPU's in the third digit.
    torch.backends.cudnn.allow_tf32 = False
    network = _create(name, size)
    network.load_state_dict(safetensors.torch.load_file(folder / _WEIGHTS))
    return network.to(device, memory_format=torch.channels_last)


def _create(name: str, size: int, **options: Any) -> Any:
    known = timm.models.get_pretrained_cfg(name)
    if known is not None and known.fixed_input_size:
        options["img_size"] = size
    return timm.create_model(name, num_classes=0, **options).eval()


def _downloaded(name: str, size: int) -> Any:
    try:
        return _create(name, size, pretrained=True)
    except Exception as error:  # the hub's errors can hold addresses with tokens, so only the kind
        raise UserError(
            f"the weights of {name} could not be fetched ({type(error).__name__}). Check the "
            "network, or give a local file: model: {timm: NAME, weights: FILE}."
        ) from None


def _from_file(name: str, size: int, file: File) -> Any:
    """timm's own loading, once the classifier is dropped, leaves missing layers random."""
    network = _create(name, size)
    heads = network.pretrained_cfg.get("classifier") or ()
    heads = tuple(f"{head}." for head in ([heads] if isinstance(heads, str) else heads))
    try:
        outcome = network.load_state_dict(_state_dict(file), strict=False)
    except RuntimeError as error:
        causes = [_briefly(error)]
    else:
        causes = [f"no {key}" for key in outcome.missing_keys]
        causes += [
            f"an extra {key}" for key in outcome.unexpected_keys if not key.startswith(heads)
        ]
    if causes:
        raise UserError(
            f"{file.origin} does not fit {name} at {size} px ({examples(causes, 2)}). "
            "Name its architecture: model: {timm: NAME, weights: FILE}."
        )
    return network


def _require_known(name: str) -> None:
    tagged = timm.list_models(include_tags=True)
    if name not in tagged and ("." in name or not timm.is_model(name)):
        remedy = did_you_mean(name, [*tagged, *timm.list_models()]) or " See timm.list_models()."
        raise UserError(f"timm {timm.__version__} has no model '{name}'.{remedy}")


def _state_dict(file: File) -> dict[str, Any]:
    if file.name.endswith(".safetensors"):
        try:
            tensors = safetensors.torch.load_file(file.path)
        except safetensors.SafetensorError:
            raise UserError(f"{file.origin} is cut short or damaged. Copy it again.") from None
    else:
        tensors = _torch_tensors(file)
    if not tensors:
        raise UserError(f"{file.origin} holds no weights. Save the model's state_dict().")
    return {key.removeprefix("module."): tensor for key, tensor in tensors.items()}


def _torch_tensors(file: File) -> dict[str, Any]:
    content = load(file.path, file.origin, check=True)
    for key in _WRAPPERS:
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    entries = content.items() if isinstance(content, dict) else ()
    try:
        return {
            str(key): torch.from_numpy(np.array(value.array()))
            for key, value in entries
            if isinstance(value, Tensor)
        }
    except ValueError:
        raise UserError(f"{file.origin} is damaged. Copy it again.") from None


def _briefly(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 160 else f"{text[:160]}..."
