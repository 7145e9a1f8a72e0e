"""What stands for the objects of torch, igraph and torchvision in a loaded file."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

STORAGE_TYPES: dict[str, np.dtype[Any]] = {
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
    "HalfStorage": np.dtype("<f2"),
    "LongStorage": np.dtype("<i8"),
    "IntStorage": np.dtype("<i4"),
    "ShortStorage": np.dtype("<i2"),
    "CharStorage": np.dtype("i1"),
    "ByteStorage": np.dtype("u1"),
    "BoolStorage": np.dtype("?"),
}


@dataclass(slots=True, eq=False)
class Storage:
    """A flat run of numbers: in a mapped file from `position`, or made on demand by `make`."""

    dtype: np.dtype[Any]
    count: int
    file: NDArray[np.uint8] | None = None
    position: int = 0
    make: Callable[[], NDArray[Any]] | None = None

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

    @classmethod
    def lazy(cls, shape: tuple[int, ...], dtype: Any, make: Callable[[], NDArray[Any]]) -> "Tensor":
        """One whose numbers are fetched as it is written, so a file can outgrow the memory."""
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(Storage(np.dtype(dtype), math.prod(shape), make=make), 0, shape, strides)

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Tensor":
        return cls.lazy(array.shape, array.dtype, lambda: array)

    def array(self) -> NDArray[Any]:
        """A view. Raises ValueError if the tensor reaches outside its storage."""
        flat = self.storage.array()
        try:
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
