"""The weight files that a config loads: finding them, and reading them.

Paddle's .pdparams and .states files are pickles, and load through the allow-list.
"""

import math
import os
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import numpy_allow_list, plain
from tensormill.core.phrases import examples
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.ocr.context import Findings, Locator, is_address, without_secrets
from tensormill.ocr.document import Document, Key, dotted, lookup, networks, optional
from tensormill.sources.sniff import HEAD_BYTES, failed_download

Arrays = dict[str, NDArray[Any]]

PARAMS = ".pdparams"
PRETRAINED: Key = ("Global", "pretrained_model")
CHECKPOINTS: Key = ("Global", "checkpoints")

_SIBLINGS = (".pdopt", ".states", ".pdema")
_INFERENCE = ".pdiparams"
_ARCHIVES = (".tar", ".tgz", ".gz", ".zip", ".rar", ".7z")
_OTHER_FORMATS = (".onnx", ".pt", ".pth", ".safetensors", ".nb", ".om")
_BIG_ARRAYS = "UnpackBigParamInfor@@"
_NOT_PICKLES = {
    b"PK\x03\x04": "a zip, or PyTorch's",
    b"\0\0\0\0": "an exported inference model, which cannot be trained,",
}


@dataclass(frozen=True)
class WeightSource:
    key: Key  # of the config
    network: str  # the prefix that loading adds to the file's names
    path: Path


@dataclass(frozen=True)
class PaddleParams:
    arrays: Arrays  # 16-bit floats are widened, as loading would
    stored_types: list[str]


def weight_keys(document: Document, findings: Findings) -> Iterator[tuple[Key, str]]:
    """Each key that names weights, with its network, in the order that training loads them."""
    resumes = bool(lookup(document, *CHECKPOINTS))
    has_pretrained = bool(lookup(document, *PRETRAINED))
    for prefix, network in networks(document).items():
        name = prefix.removesuffix(".")
        if prefix and network.get("pretrained"):
            yield ("Architecture", "Models", name, "pretrained"), prefix
        elif prefix and network.get("freeze_params") and not (resumes or has_pretrained):
            findings.warn(
                "weights",
                f"{name} is frozen and has no weights, so the student is taught by random "
                f"values. Set Architecture.Models.{name}.pretrained.",
            )
        if lookup(network, "Backbone", "pretrained"):
            findings.skip("weights", "the backbone downloads its own, which are not fetched here")
    if resumes:
        if has_pretrained:
            message = "Global.checkpoints is set, so Global.pretrained_model is ignored."
            findings.warn("weights", message)
        yield CHECKPOINTS, ""
    elif has_pretrained:
        yield PRETRAINED, ""


def find_weights(document: Document, key: Key, locator: Locator, findings: Findings) -> Path | None:
    """The .pdparams file. None for an address, which is never fetched."""
    name = dotted(key)
    written = optional(document, str, *key) or ""
    if is_address(written):
        address = without_secrets(written)
        findings.skip("weights", f"{address} is not fetched. Download it, and name it as {name}")
        return None
    stem = written.removesuffix(PARAMS)
    if stem != written and PARAMS in stem:
        message = f"{name}: PaddleOCR cuts every {PARAMS} out of this path. Give it with no suffix."
        findings.error("weights", message, f"{name} has no suffix")
    if not os.path.isfile(locator.root / (stem + PARAMS)):
        stem = _stem_meant(name, stem, locator.root, findings)
    return locator.find("weights", name, stem + PARAMS, hint_suffix=PARAMS)


def _stem_meant(name: str, written: str, root: Path, findings: Findings) -> str:
    """People name the weights' folder, or another of the files in it."""
    meant = written
    path = root / written.replace("\\", "/")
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
    """Whether its folder, its stem or one of its files is named."""
    if os.path.isdir(path):
        is_exported = any(path.glob(f"*{_INFERENCE}")) and not any(path.glob(f"*{PARAMS}"))
    else:
        stems = (path, os.path.splitext(path)[0])
        is_exported = any(os.path.isfile(f"{stem}{_INFERENCE}") for stem in stems)
    if is_exported or written.endswith((_INFERENCE, ".pdmodel")):
        raise UserError(
            f"{name}: {written} is an exported inference model, which cannot be fine-tuned. "
            f"Get the trained model, with its {PARAMS} file."
        )


def read_params(path: Path) -> PaddleParams:
    loaded = _load(path)
    arrays = {}
    for name, value in loaded.items():
        array = _array(value)
        if isinstance(name, str) and array is not None:
            arrays[name] = array
    try:
        for name, split in loaded.get(_BIG_ARRAYS, {}).items():
            pieces = [arrays.pop(piece) for piece in split["slices"]]
            arrays[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} lacks part of an array that was split. Copy it again.") from None
    if not arrays:
        raise UserError(f"{path} holds no tensor. Name the file that training saved.")
    types = {_stored_type(array) for array in arrays.values()}
    return PaddleParams({name: _widened(array) for name, array in arrays.items()}, sorted(types))


def read_states(path: Path) -> tuple[int | None, dict[str, float]]:
    """The epoch, and the best metrics so far."""
    loaded = _load(path)
    epoch = loaded.get("epoch")
    if not isinstance(epoch, int):
        epoch = None
    best = loaded.get("best_model_dict")
    if not isinstance(best, dict):
        return epoch, {}
    return epoch, {
        name: value for name, value in best.items() if isinstance(name, str) and _is_number(value)
    }


def write_params(path: Path, value: object) -> None:
    """Pickle arrays, or something that holds them, so that any NumPy reads them."""
    with path.open("wb") as file:
        _PortablePickler(file, protocol=4).dump(value)


class _PortablePickler(pickle.Pickler):
    """NumPy 2's own pickles name a module that the NumPy of an older Paddle lacks."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return NotImplemented
        return np.ndarray, ((0,),), (1, value.shape, value.dtype, False, value.tobytes())


def _load(path: Path) -> dict[Any, Any]:
    allowed = {
        **numpy_allow_list(path.stat().st_size, python_scalars=True),
        ("builtins", "tuple"): tuple,
        ("__builtin__", "tuple"): tuple,
    }
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        cause = failed_download(head)
        if cause:
            raise UserError(f"{path} {cause}")
        for start, kind in _NOT_PICKLES.items():
            if head.startswith(start):
                raise UserError(f"{path} is {kind} and not a checkpoint. Get the trained model.")
        file.seek(0)
        loaded = AllowListUnpickler(file, str(path), allowed).load()
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a dict. Name the file that training saved.")
    return loaded


def _array(value: Any) -> NDArray[Any] | None:
    if isinstance(value, tuple) and len(value) == 2:  # Paddle may pair it with its inner name
        _, value = value
    array = plain(value)
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else None


def _stored_type(array: NDArray[Any]) -> str:
    """NumPy has no bfloat16, so Paddle saves its bits as uint16."""
    return "bfloat16" if array.dtype == np.uint16 else array.dtype.name


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.uint16:
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _is_number(value: Any) -> bool:
    """One that JSON can hold."""
    return type(value) is int or (isinstance(value, float) and math.isfinite(value))
