"""Pickles of arrays that someone else may have written, PyTorch's and Paddle's among them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import numpy_allow_list, plain
from tensormill.core.phrases import escape_raw_bytes
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.torchfile import values
from tensormill.torchfile.reader import load
from tensormill.weights.tensor import EXTENDED_FLOATS, CheckpointContents, from_array, numpy_type

_PLAIN_VALUES = (bytes, str, int, float, complex, np.generic)
_PADDLES_NAMES = "StructuredToParameterName@@"
_PADDLES_SPLITS = "UnpackBigParamInfor@@"


def read_pickled_weights(path: Path) -> CheckpointContents:
    loaded = _load(path)
    return _from_paddle(path, loaded) if _PADDLES_NAMES in loaded else _flattened(path, loaded)


def read_paddle(path: Path) -> CheckpointContents:
    return _from_paddle(path, _load(path))


def read_pickle(path: Path) -> dict[str, Any]:
    """Only a flat dict, as it was saved."""
    loaded = _load(path)
    arrays = {name: plain(value) for name, value in loaded.items()}
    for name, value in arrays.items():
        if not isinstance(name, str) or not isinstance(value, (np.ndarray, *_PLAIN_VALUES)):
            shown = name[:200] if isinstance(name, str) else "a key that is not text"
            raise UserError(f"{path} holds no array under {shown}. Save a flat dict of arrays.")
    return arrays


def _load(path: Path) -> dict[Any, Any]:
    allowed = {
        **numpy_allow_list(path.stat().st_size, ml_dtypes=EXTENDED_FLOATS, type_named=numpy_type),
        ("builtins", "tuple"): tuple,
        ("__builtin__", "tuple"): tuple,
    }
    with path.open("rb") as file:
        loaded = AllowListUnpickler(file, str(path), allowed).load()
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a dict of arrays. Check that it is the right file.")
    return loaded


def _from_paddle(path: Path, loaded: dict[Any, Any]) -> CheckpointContents:
    try:  # below protocol 4, Paddle saves a large array in pieces
        for name, split in loaded.pop(_PADDLES_SPLITS, {}).items():
            pieces = [plain(loaded.pop(piece)) for piece in split["slices"]]
            loaded[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} lacks part of an array that was split. Copy it again.") from None
    return _flattened(path, loaded, _paddle_value)


def _paddle_value(value: Any) -> Any:
    """A tensor may be a pair of Paddle's inner name and its values. uint16 stands for bfloat16."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        _, array = value
        if isinstance(array, np.ndarray):
            value = array
    value = plain(value)
    is_bits = isinstance(value, np.ndarray) and value.dtype == np.uint16
    return value.view(numpy_type("bfloat16")) if is_bits else value


def read_torch(path: Path) -> CheckpointContents:
    loaded = load(path, check=True, type_named=numpy_type)
    try:
        return _flattened(path, loaded, _torch_value)
    except ValueError:
        raise UserError(
            f"{path} holds a tensor that is larger than its storage. If it was made by `expand`, "
            "save it again after `contiguous()`. If not, copy the file again."
        ) from None


def _torch_value(value: Any) -> Any:
    return value.array() if isinstance(value, values.Tensor) else plain(value)


_MAX_VALUES = 5_000_000
_MAX_DEPTH = 32
_MAX_NAME_LENGTH = 4096


def _flattened(
    path: Path, loaded: Any, as_array: Callable[[Any], Any] = plain
) -> CheckpointContents:
    """The tensors in a loaded pickle, which may lie in dicts and lists. `/` joins their keys.

    `as_array` gives an array for what stands for one, and any other value unchanged.
    """
    visits = 0

    def leaves(name: str, value: Any, depth: int) -> list[tuple[str, Any]]:
        """An inner container with no array in it is one leaf."""
        nonlocal visits
        visits += 1
        if visits > _MAX_VALUES or depth > _MAX_DEPTH or len(name) > _MAX_NAME_LENGTH:
            raise UserError(f"{path} has too many or too deeply nested entries. Save a flat dict.")
        value = as_array(value)
        if not isinstance(value, dict | list | tuple):
            return [(name, value)]
        prefix = f"{name}/" if depth else ""
        children = value.items() if isinstance(value, dict) else enumerate(value)
        below = []
        for key, child in children:
            below += leaves(prefix + _key_text(key), child, depth + 1)
        if depth and not any(_is_array(leaf) for _, leaf in below):
            return [(name, value)]
        return below

    contents = CheckpointContents()
    for name, value in leaves("", loaded, 0):
        if not _is_array(value):
            contents.skipped[name] = "not a tensor"
            continue
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        address = (array.ctypes.data, array.shape, array.strides) if array.size else None
        contents.add(replace(from_array(name or "tensor", array), address=address))
    return contents


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | bytes)


def _key_text(key: Any) -> str:
    if isinstance(key, bytes):
        return escape_raw_bytes(key.decode(errors="surrogateescape"))
    is_short = isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 64)
    return str(key).encode(errors="backslashreplace").decode() if is_short else type(key).__name__
