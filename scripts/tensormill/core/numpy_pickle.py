"""The allow-list for pickled NumPy arrays, from Python 2 and NumPy 1 on.

NumPy's own constructors trust a pickle with raw pointers and sizes. So the list holds stand-ins,
which build each array from a checked type, shape and string of bytes.
"""

import math
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from tensormill.core.unpickle import Allowed

_PLAIN_TYPE = re.compile(r"[<>|=]?([biufcSU]\d{1,9}|O[48]?)")


def numpy_allow_list(
    file_size: float = math.inf,
    *,
    python_scalars: bool = False,
    ml_dtypes: Collection[str] = (),
    type_named: Callable[[str], np.dtype[Any]] = np.dtype,
) -> Allowed:
    """For one file. Its arrays load as a subclass of ndarray, which `plain` takes off.

    `ml_dtypes` lists the types of that package that may appear, and `type_named` makes them.
    """
    budget = _Budget(file_size)

    def dtype(code: str, *_: Any) -> _Type:
        if code not in ml_dtypes and not _PLAIN_TYPE.fullmatch(code):
            raise ValueError(code)
        return _Type(type_named(code) if code in ml_dtypes else np.dtype(code), budget)

    def scalar(kind: _Type, data: Any) -> Any:
        value = np.asarray(_from_buffer(data, kind, (), "C"))
        return value.item() if python_scalars else value[()]

    allowed: dict[tuple[str, str], Any] = {
        ("numpy", "ndarray"): _unfilled,
        ("numpy", "dtype"): dtype,
        ("_codecs", "encode"): budget.bytes_of_text,
        ("builtins", "bytes"): budget.bytes_of_text,
        ("__builtin__", "bytes"): budget.bytes_of_text,
        ("collections", "OrderedDict"): lambda pairs=(): _Dict(pairs),
    }
    for core in ("numpy.core", "numpy._core"):
        allowed[f"{core}.multiarray", "_reconstruct"] = _unfilled
        allowed[f"{core}.multiarray", "scalar"] = scalar
        allowed[f"{core}.numeric", "_frombuffer"] = _from_buffer
    return allowed | {("ml_dtypes", name): name for name in ml_dtypes}


def plain_data_allow_list(file_size: float = math.inf) -> Allowed:
    """Arrays, and Python's own containers. NumPy's scalars load as Python's."""
    return {
        **numpy_allow_list(file_size, python_scalars=True),
        ("collections", "defaultdict"): lambda *_: {},
        **{
            (builtins, container.__name__): container
            for builtins in ("builtins", "__builtin__")
            for container in (set, list, dict)
        },
    }


def plain(value: Any) -> Any:
    """A loaded array as an ndarray, or None if the file never gave its data. Others are kept."""
    if not isinstance(value, _Array):
        return value
    return np.asarray(value) if value.is_filled else None


class _Budget:
    """Refuses to make more bytes than the file holds, as a pickle can reuse one value endlessly."""

    def __init__(self, file_size: float) -> None:
        self._left = 2 * file_size  # protocol 2's bytes are made twice: from text, then as an array

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("more data than the file holds")

    def bytes_of_text(self, text: str = "", encoding: str = "latin1") -> bytes:
        if encoding != "latin1":
            raise ValueError(encoding)
        self.spend(len(text))
        return text.encode("latin1")


class _Type:
    def __init__(self, dtype: np.dtype[Any], budget: _Budget) -> None:
        self.dtype = dtype
        self.budget = budget

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _version, byte_order, *_ = state
        if byte_order == ">":
            self.dtype = self.dtype.newbyteorder(">")


class _Array(np.ndarray[Any, Any]):
    is_filled = False

    def __setstate__(self, state: Any) -> None:
        shape, kind, is_fortran, data = state[-4:]  # a version number may come first
        if type(kind) is not _Type or self.is_filled:
            raise TypeError(kind)
        kind.budget.spend(len(data))
        if kind.dtype.hasobject:
            if not all(isinstance(item, bytes | str) for item in data):
                raise ValueError("objects other than text")
            data = list(data)
            item_size = 1
        else:
            data = data.encode("latin1") if isinstance(data, str) else bytes(data)  # Python 2, 3
            item_size = kind.dtype.itemsize
        if not all(type(side) is int for side in shape):
            raise TypeError(shape)
        if len(data) != math.prod(shape) * item_size:
            raise ValueError("a shape that the data does not fill")
        checked: Any = (1, shape, kind.dtype, bool(is_fortran), data)
        super().__setstate__(checked)
        self.is_filled = True


class _Dict(dict[Any, Any]):
    """For OrderedDict, which a state dict gives attributes."""


def _unfilled(*_: Any) -> _Array:
    return _Array(0, np.uint8)


def _from_buffer(data: Any, kind: _Type, shape: tuple[int, ...], order: str) -> _Array:
    array = _unfilled()
    array.__setstate__((shape, kind, order == "F", data))
    return array
