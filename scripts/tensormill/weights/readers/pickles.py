"""Loading a pickled `{name: array}` that someone else may have written.

NumPy's own constructors trust a pickle with raw pointers and sizes. So the allow-list holds
stand-ins, which build each array from a checked type, shape and string of bytes.
"""

import math
import re
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.unpickle import Allowed, AllowListUnpickler
from tensormill.weights.tensor import EXTENDED_FLOATS, Array, numpy_type

_PLAIN_TYPE = re.compile(r"[<>|=]?([biufcSU]\d{1,9}|O[48]?)")
_PLAIN_VALUES = (bytes, str, int, float, complex, np.generic)


class _Type:
    def __init__(self, code: Any, *_: Any) -> None:
        if code not in EXTENDED_FLOATS and not _PLAIN_TYPE.fullmatch(code):
            raise ValueError(code)
        self.dtype = numpy_type(code) if code in EXTENDED_FLOATS else np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        if state[1] == ">":
            self.dtype = self.dtype.newbyteorder(">")


class _Builder:
    """Refuses to make more bytes than the file holds, as a pickle can reuse one value endlessly."""

    def __init__(self, file_size: int) -> None:
        self._left = 2 * file_size  # protocol 2's bytes are made twice: from text, then as an array

    def encode(self, text: str, encoding: str) -> bytes:
        if encoding != "latin1":
            raise ValueError(encoding)
        self._spend(len(text))
        return text.encode("latin1")

    def array(self, data: Any, kind: _Type, shape: tuple[int, ...], order: Any) -> Array:
        self._spend(len(data))
        if not kind.dtype.hasobject:
            data = data.encode("latin1") if isinstance(data, str) else data  # from Python 2
            return np.frombuffer(data, kind.dtype).reshape(shape, order=order).copy(order)
        if len(data) != math.prod(shape) or not all(isinstance(one, bytes | str) for one in data):
            raise ValueError("objects other than text")
        return np.array(list(data), object).reshape(shape)

    def scalar(self, kind: _Type, data: Any) -> Any:
        return self.array(data, kind, (), "C")[()]

    def _spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise ValueError("more data than the file holds")


def _allowed(builder: _Builder) -> Allowed:
    class PendingArray:
        def __init__(self, *_: Any) -> None:
            self.array: Array | None = None

        def __setstate__(self, state: tuple[Any, ...]) -> None:
            shape, kind, is_fortran, data = state[-4:]
            self.array = builder.array(data, kind, shape, "F" if is_fortran else "C")

    allowed: dict[tuple[str, str], Any] = {
        ("numpy", "ndarray"): PendingArray,
        ("numpy", "dtype"): lambda *arguments: _Type(*arguments),
        ("_codecs", "encode"): builder.encode,
        ("__builtin__", "bytes"): lambda: b"",
        ("collections", "OrderedDict"): lambda: OrderedDict(),
    }
    for core in ("numpy.core", "numpy._core"):
        allowed[f"{core}.multiarray", "_reconstruct"] = PendingArray
        allowed[f"{core}.multiarray", "scalar"] = builder.scalar
        allowed[f"{core}.numeric", "_frombuffer"] = builder.array
    return allowed | {("ml_dtypes", name): name for name in EXTENDED_FLOATS}


def read_pickle(path: Path) -> dict[str, Any]:
    allowed = _allowed(_Builder(path.stat().st_size))
    with path.open("rb") as file:
        loaded = AllowListUnpickler(file, str(path), allowed).load()
    if not isinstance(loaded, dict):
        raise UserError(f"{path} does not hold a dict of arrays. Check that it is the right file.")
    arrays = {}
    for name, value in loaded.items():
        arrays[name] = value.array if isinstance(value, allowed["numpy", "ndarray"]) else value
        if not isinstance(name, str) or not isinstance(arrays[name], (np.ndarray, *_PLAIN_VALUES)):
            shown = name[:200] if isinstance(name, str) else "a key that is not text"
            raise UserError(f"{path} holds no array under {shown}. Save a flat dict of arrays.")
    return arrays
