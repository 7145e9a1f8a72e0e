"""A tensor whose values are read in blocks, so that its size never decides the memory needed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK_BYTES = 1 << 20
MAX_RANK = 32  # NumPy 1's own limit
STRING = "string"

# The types that NumPy knows only with ml_dtypes. float32 holds each of their values exactly.
EXTENDED_FLOATS = ("bfloat16", "float8_e5m2", "float8_e4m3fn")
FLOATS = ("float16", "float32", "float64", *EXTENDED_FLOATS)
_INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES: dict[str, np.dtype[Any]] = {STRING: np.dtype(object)} | {
    name: np.dtype(getattr(ml_dtypes, name, name)).newbyteorder("<")
    for name in (*FLOATS, *_INTEGERS, "bool", "complex64", "complex128")
}


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str  # a key of DTYPES
    shape: tuple[int, ...]
    # Flat, contiguous runs of the values in row-major order. A string is a `bytes` object.
    # Checksums are compared as the last block is read, so always read them all.
    blocks: Callable[[], Iterator[Array]]
    source_name: str = ""  # set once it is renamed
    changes: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * DTYPES[self.dtype].itemsize

    def whole(self) -> Array:
        values, filled = np.empty(self.size, DTYPES[self.dtype]), 0
        for block in self.blocks():
            values[filled : filled + len(block)] = block
            filled += len(block)
        return values.reshape(self.shape)

    def changed(self, change: str, **fields: Any) -> "Tensor":
        return replace(self, changes=(*self.changes, change), **fields)


@dataclass
class Contents:
    tensors: list[Tensor] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # name -> why

    def keep(self, wanted: Callable[[str], bool], otherwise: str) -> None:
        self.skipped |= {one.name: otherwise for one in self.tensors if not wanted(one.name)}
        self.tensors = [one for one in self.tensors if one.name not in self.skipped]


def blocks_of(array: Any, dtype: str) -> Iterator[Array]:
    """Blocks from anything that slices as an array does, such as a view or an HDF5 dataset."""
    kind = DTYPES[dtype]
    if not array.shape:
        yield np.array([array[()]], kind)
    elif array.size:
        rows = max(1, BLOCK_BYTES // (math.prod(array.shape[1:]) * kind.itemsize))
        for start in range(0, array.shape[0], rows):
            yield np.ascontiguousarray(array[start : start + rows], kind).reshape(-1)


def raw_bytes(block: Array) -> memoryview:
    return block.view(np.uint8).data
