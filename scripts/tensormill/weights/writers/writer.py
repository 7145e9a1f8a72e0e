"""What the writers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from tensormill.weights.tensor import EXTENDED_FLOATS, Array, Tensor
from tensormill.weights.writers.output_file import OutputFile


class Writer(ABC):
    """Gets `begin`, a `write` for each block and `end` for each tensor in turn, then `finish`."""

    def __init__(self, output: OutputFile, tensors: Sequence[Tensor]) -> None:
        self._output = output
        self._file = output.file

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        """The type that this format keeps such values in, if it can."""
        return "float32" if dtype in EXTENDED_FLOATS else dtype

    @abstractmethod
    def begin(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def write(self, block: Array) -> None: ...

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def finish(self) -> None: ...

    def close(self) -> None:  # noqa: B027
        """Let go of whatever is open, finished or not."""


def in_type(block: Array, dtype: np.dtype[np.generic]) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN stays a NaN
        return block.astype(dtype, copy=False)
