"""What stands for the objects of torch, igraph and torchvision in a loaded file."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy's name for a type -> torch's class for a storage of it
STORAGE_CLASSES = {
    "float32": "FloatStorage",
    "float64": "DoubleStorage",
    "float16": "HalfStorage",
    "bfloat16": "BFloat16Storage",
    "int64": "LongStorage",
    "int32": "IntStorage",
    "int16": "ShortStorage",
    "int8": "CharStorage",
    "uint8": "ByteStorage",
    "bool": "BoolStorage",
    "complex64": "ComplexFloatStorage",
    "complex128": "ComplexDoubleStorage",
}
# These have no such class. Their storage counts bytes, and the tensor names the type.
UNTYPED = ("uint16", "uint32", "uint64", "float8_e5m2", "float8_e4m3fn")


@dataclass(slots=True, eq=False)
class Storage:
    """A flat run of numbers: in a mapped file from `position`, or made on demand by `make`."""

    dtype: np.dtype[Any]
    count: int
    file: NDArray[np.uint8] | None = None
    position: int = 0
    make: Callable[[], NDArray[Any]] | None = None

    @property
    def nbytes(self) -> int:
        return self.count * self.dtype.itemsize

    def array(self) -> NDArray[Any]:
        if self.make is not None:
            return np.ascontiguousarray(self.make(), self.dtype).reshape(self.count)
        return np.ndarray(self.count, self.dtype, self.file, self.position)


@dataclass(slots=True, eq=False)
class Tensor:
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    dtype: np.dtype[Any] | None = None  # if the storage is untyped

    @classmethod
    def lazy(cls, shape: tuple[int, ...], dtype: Any, make: Callable[[], NDArray[Any]]) -> "Tensor":
        """One whose numbers are fetched as it is written, so a file can outgrow the memory."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        storage = Storage(np.dtype(dtype).newbyteorder("<"), math.prod(shape), make=make)
        return cls(storage, offset=0, shape=shape, strides=strides)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Tensor":
        return cls.lazy(array.shape, array.dtype, lambda: array)

    def array(self) -> NDArray[Any]:
        """A view. Raises ValueError if the tensor reaches outside its storage."""
        flat = self.storage.array()
        try:
            if self.dtype is not None:
                flat = flat.view(self.dtype)
            # Zero strides would let a few bytes pose as any amount of data.
            if self.offset >= 0 and math.prod(self.shape) <= len(flat):
                strides = [stride * flat.itemsize for stride in self.strides]
                start = self.offset * flat.itemsize if len(flat) else 0
                return np.ndarray(self.shape, flat.dtype, flat, start, strides)
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError("is a tensor that does not fit its storage")


class Inert:
    """Takes the place of an object that nothing here needs, such as a torchvision transform."""

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class Graph:
    """An igraph.Graph's arguments: vertex count, edges, direction and three dicts of attributes."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, self.arguments, getattr(self, "state", None) or None
