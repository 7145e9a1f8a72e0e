"""safetensors. Its library checks and lists a file, but gives NumPy no float8 and no blocks."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.weights.tensor import BLOCK_BYTES, Array, Contents, Tensor, numpy_type
from tensormill.weights.writers.safetensors_file import TYPE_CODES

_TYPE_NAMES = {code: name for name, code in TYPE_CODES.items()}


def read_safetensors(path: Path) -> Contents:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            listed = [(name, one.get_dtype(), one.get_shape()) for name, one in parts.items()]
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Download or copy it again."
        ) from None
    # The library has checked that the tensors fill the rest of the file, with no gaps.
    contents, start = Contents(), path.stat().st_size
    for name, code, shape in reversed(listed):
        bits = re.search(r"\d+", code)
        start -= math.prod(shape) * (int(bits[0]) if bits else 8) // 8
        dtype = _TYPE_NAMES.get(code, code)
        blocks = partial(_blocks, path, start, dtype, math.prod(shape))
        contents.add(Tensor(name, dtype, tuple(shape), blocks))
    return contents


def _blocks(path: Path, start: int, dtype: str, count: int) -> Iterator[Array]:
    kind = numpy_type(dtype)
    with path.open("rb") as file:
        file.seek(start)
        for left in range(count * kind.itemsize, 0, -BLOCK_BYTES):
            data = file.read(min(left, BLOCK_BYTES))
            if len(data) < min(left, BLOCK_BYTES):
                raise UserError(f"{path} shrank while it was read. Run again once it is whole.")
            yield np.frombuffer(data, kind)
