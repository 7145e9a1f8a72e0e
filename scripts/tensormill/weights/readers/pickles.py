"""Pickles of arrays that someone else may have written. Paddle's files are such pickles."""

from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import numpy_allow_list, plain
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.weights.readers.nested import flattened
from tensormill.weights.tensor import EXTENDED_FLOATS, Contents, numpy_type

_PLAIN_VALUES = (bytes, str, int, float, complex, np.generic)
_PADDLES_NAMES = "StructuredToParameterName@@"
_PADDLES_SPLITS = "UnpackBigParamInfor@@"


def read_pickled_weights(path: Path) -> Contents:
    loaded = _load(path)
    return _from_paddle(path, loaded) if _PADDLES_NAMES in loaded else flattened(path, loaded)


def read_paddle(path: Path) -> Contents:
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
        **{(builtins, "tuple"): tuple for builtins in ("builtins", "__builtin__")},
    }
    with path.open("rb") as file:
        loaded = AllowListUnpickler(file, str(path), allowed).load()
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a dict of arrays. Check that it is the right file.")
    return loaded


def _from_paddle(path: Path, loaded: dict[Any, Any]) -> Contents:
    try:  # below protocol 4, Paddle saves a large array in pieces
        for name, split in loaded.pop(_PADDLES_SPLITS, {}).items():
            pieces = [plain(loaded.pop(piece)) for piece in split["slices"]]
            loaded[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} lacks part of an array that was split. Copy it again.") from None
    return flattened(path, loaded, _paddle_value)


def _paddle_value(value: Any) -> Any:
    """A tensor may be a pair of Paddle's inner name and its values. uint16 stands for bfloat16."""
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[0], str):
        value = value[1] if isinstance(value[1], np.ndarray) else value
    value = plain(value)
    is_bits = isinstance(value, np.ndarray) and value.dtype == np.uint16
    return value.view(numpy_type("bfloat16")) if is_bits else value
