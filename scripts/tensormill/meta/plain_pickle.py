"""An allow-list for pickles of plain data and NumPy arrays, from Python 2 and NumPy 1 on."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.unpickle import Allowed

# NumPy's own constructors can be made to read a file's bytes as pointers, so none is allowed.
_PLAIN_CODE = re.compile(r"[biufSU]\d{1,6}")


class _DType:
    def __init__(self, code: str, *_: Any) -> None:
        if not _PLAIN_CODE.fullmatch(code):
            raise TypeError(code)
        self.real = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _Array(np.ndarray[Any, Any]):
    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, fortran, data = state
        super().__setstate__((version, shape, np.dtype(_real(dtype)), fortran, data))


class _Dict(dict[Any, Any]):
    """For OrderedDict, which a state dict gives attributes."""


def _real(dtype: Any) -> Any:
    if not isinstance(dtype, _DType):
        raise TypeError(dtype)
    return dtype.real


def _empty_array(*_: Any) -> _Array:
    return _Array(0, np.uint8)


def _from_buffer(data: bytes, dtype: _DType, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.frombuffer(data, _real(dtype)).reshape(shape, order=order).view(_Array)


def _scalar(dtype: _DType, data: bytes | str) -> Any:
    return np.frombuffer(_bytes(data) if isinstance(data, str) else data, _real(dtype)).item()


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


PLAIN_DATA: Allowed = {
    ("_codecs", "encode"): _bytes,
    ("collections", "OrderedDict"): _Dict,
    ("collections", "defaultdict"): lambda *_: {},
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): None,
    **{
        (builtins, name): stand_in
        for builtins in ("builtins", "__builtin__")
        for name, stand_in in {"bytes": _bytes, "set": set, "list": list, "dict": dict}.items()
    },
    **{
        (f"numpy.{core}.{module}", name): stand_in
        for core in ("core", "_core")
        for module, name, stand_in in (
            ("multiarray", "_reconstruct", _empty_array),
            ("multiarray", "scalar", _scalar),
            ("numeric", "_frombuffer", _from_buffer),
        )
    },
}
