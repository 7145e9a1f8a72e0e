"""A tensor whose values are read in blocks, so that its size never decides the memory needed."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError

Array = NDArray[Any]

BLOCK_BYTES = 1 << 20
MAX_RANK = 32  # NumPy 1's own limit
STRING = "string"
_NO_ARRAY_FORM = ("variant", "resource", "null")  # the last is HDF5's, with not even a shape

# The types that NumPy knows only with ml_dtypes. float32 holds each of their values exactly.
EXTENDED_FLOATS = ("bfloat16", "float8_e5m2", "float8_e4m3fn")
FLOATS = ("float16", "float32", "float64", *EXTENDED_FLOATS)
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = frozenset((*FLOATS, *_INTEGERS, "bool", "complex64", "complex128", STRING))


SAFETENSORS_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


@cache
def numpy_type(dtype: str) -> np.dtype[Any]:
    if dtype in EXTENDED_FLOATS:
        import ml_dtypes  # it takes half a second, which most checkpoints need not spend

        return np.dtype(cast("type[np.generic]", getattr(ml_dtypes, dtype)))
    return np.dtype(object if dtype == STRING else dtype).newbyteorder("<")


@dataclass(frozen=True)
class LazyTensor:
    name: str
    dtype: str  # one of DTYPES, once CheckpointContents has checked it
    shape: tuple[int, ...]
    # Flat, contiguous runs of the values in row-major order. A string is a `bytes` object.
    # Checksums are compared as the last block is read, so always read them all.
    blocks: Callable[[], Iterator[Array]]
    source_name: str = ""  # set once it is renamed
    changes: tuple[str, ...] = ()
    axes: tuple[int, ...] | None = None  # set once it is transposed
    address: Hashable = None  # where its values lie in memory, if another name may share them

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * numpy_type(self.dtype).itemsize

    def whole(self) -> Array:
        values = np.empty(self.size, numpy_type(self.dtype))
        filled = 0
        for block in self.blocks():
            values[filled : filled + len(block)] = block
            filled += len(block)
        return values.reshape(self.shape)

    def renamed(self, name: str) -> "LazyTensor":
        return replace(self, name=name, source_name=self.source_name or self.name)

    def changed(self, change: str, **fields: Any) -> "LazyTensor":
        return replace(self, changes=(*self.changes, change), **fields)


@dataclass
class CheckpointContents:
    tensors: list[LazyTensor] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the checkpoint's own name -> why
    layer_names: Callable[[], dict[str, str]] = dict  # as far as a Keras file has them

    def add(self, tensor: LazyTensor) -> None:
        if tensor.dtype in _NO_ARRAY_FORM:
            self.skipped[tensor.name] = f"no array form ({tensor.dtype})"
        else:
            self.tensors.append(tensor)

    def require_known_types(self) -> None:
        """Such a tensor holds numbers, so it is left out only on request."""
        unknown = [
            f"{tensor.name}: {tensor.dtype}"
            for tensor in self.tensors
            if tensor.dtype not in DTYPES
        ]
        if unknown:
            raise UserError("these tensors' types cannot be converted. `exclude` them:", unknown)

    def keep(self, wanted: Callable[[str], bool], otherwise: str) -> None:
        """Skip the tensors whose names are not wanted, for the reason `otherwise`."""
        kept = []
        for tensor in self.tensors:
            if wanted(tensor.name):
                kept.append(tensor)
            else:
                self.skipped[tensor.source_name or tensor.name] = otherwise
        self.tensors = kept


def blocks_of(array: Any, dtype: str) -> Iterator[Array]:
    """Blocks from anything that slices as an array does, such as a view or an HDF5 dataset."""
    kind = numpy_type(dtype)
    if not array.shape:
        yield np.array([array[()]], kind)
    elif array.size:
        rows = max(1, BLOCK_BYTES // (math.prod(array.shape[1:]) * kind.itemsize))
        for start in range(0, array.shape[0], rows):
            yield np.ascontiguousarray(array[start : start + rows], kind).reshape(-1)


def from_array(name: str, array: Array) -> LazyTensor:
    """Text becomes `bytes`, in UTF-8."""
    dtype = STRING if array.dtype.kind in "OSU" else array.dtype.name
    if dtype == STRING:  # NumPy's own bytes_ would not do
        texts = [item.encode() if isinstance(item, str) else bytes(item) for item in array.flat]
        array = np.array(texts, object).reshape(array.shape)
    return LazyTensor(name, dtype, array.shape, partial(blocks_of, array, dtype))


def raw_bytes(block: Array) -> memoryview:
    return block.view(np.uint8).data
