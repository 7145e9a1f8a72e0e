"""Paddle's .pdparams and .states files. Both are pickles, and load through the allow-list."""

import math
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import numpy_allow_list, plain
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.sources.sniff import HEAD_BYTES, failed_download

Arrays = dict[str, NDArray[Any]]

PARAMS = ".pdparams"
_BIG_ARRAYS = "UnpackBigParamInfor@@"
_NOT_PICKLES = {
    b"PK\x03\x04": "a zip, or PyTorch's",
    b"\0\0\0\0": "an exported inference model, which cannot be trained,",
}


@dataclass(frozen=True)
class Params:
    arrays: Arrays  # 16-bit floats are widened, as loading would
    stored_types: list[str]


def read_params(path: Path) -> Params:
    loaded = _load(path)
    values = {name: _array(value) for name, value in loaded.items() if isinstance(name, str)}
    arrays = {name: array for name, array in values.items() if array is not None}
    try:
        for name, split in loaded.get(_BIG_ARRAYS, {}).items():
            pieces = [arrays.pop(piece) for piece in split["slices"]]
            arrays[name] = np.concatenate(pieces).reshape(split["OriginShape"])
    except (LookupError, TypeError, ValueError, AttributeError):
        raise UserError(f"{path} lacks part of an array that was split. Copy it again.") from None
    if not arrays:
        raise UserError(f"{path} holds no tensor. Name the file that training saved.")
    types = {"bfloat16" if one.dtype == np.uint16 else one.dtype.name for one in arrays.values()}
    return Params({name: _widened(one) for name, one in arrays.items()}, sorted(types))


def read_states(path: Path) -> tuple[int | None, dict[str, float]]:
    """The epoch, and the best metrics so far."""
    loaded = _load(path)
    epoch, best = loaded.get("epoch"), loaded.get("best_model_dict")
    metrics = {
        name: value
        for name, value in (best.items() if isinstance(best, dict) else ())
        if isinstance(name, str) and (type(value) is int or _is_finite(value))
    }
    return epoch if isinstance(epoch, int) else None, metrics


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
        **{(builtins, "tuple"): tuple for builtins in ("builtins", "__builtin__")},
    }
    with path.open("rb") as file:
        if cause := failed_download(head := file.read(HEAD_BYTES)):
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
    """Paddle may save a tensor as a pair of its inner name and its values."""
    array = plain(value[1] if isinstance(value, tuple) and len(value) == 2 else value)
    return array if isinstance(array, np.ndarray) and array.dtype.kind in "biuf" else None


def _widened(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype == np.uint16:  # the bits of bfloat16
        return np.asarray(array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _is_finite(value: Any) -> bool:
    return isinstance(value, float) and math.isfinite(value)
