"""The tensors in a loaded pickle, which may lie in dicts and lists. `/` joins their keys."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain
from tensormill.core.phrases import escape_raw_bytes
from tensormill.weights.readers.index import MAX_ENTRIES
from tensormill.weights.tensor import Contents, from_array

_MOST_DEPTH = 32
_MOST_NAME = 4096


def flattened(path: Path, loaded: Any, as_array: Callable[[Any], Any] = plain) -> Contents:
    """`as_array` gives an array for what stands for one, and any other value unchanged."""
    contents, visits = Contents(), 0

    def leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        """A container with no array in it is one leaf."""
        nonlocal visits
        visits += 1
        if visits > 10 * MAX_ENTRIES or depth > _MOST_DEPTH or len(name) > _MOST_NAME:
            raise UserError(f"{path} has too many or too deeply nested entries. Save a flat dict.")
        value = as_array(value)
        if not isinstance(value, dict | list | tuple):
            yield name, value
            return
        below = [
            leaf
            for key, one in (value.items() if isinstance(value, dict) else enumerate(value))
            for leaf in leaves(f"{name}/{_text(key)}" if depth else _text(key), one, depth + 1)
        ]
        yield from below if not depth or any(_is_array(v) for _, v in below) else [(name, value)]

    for name, value in leaves("", loaded, 0):
        if not _is_array(value):
            contents.skipped[name] = "not a tensor"
            continue
        array = np.asarray(value, object if isinstance(value, bytes) else None)
        place = (array.ctypes.data, array.shape, array.strides) if array.size else None
        contents.add(replace(from_array(name or "tensor", array), place=place))
    return contents


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | bytes)


def _text(key: Any) -> str:
    if isinstance(key, bytes):
        return escape_raw_bytes(key.decode(errors="surrogateescape"))
    is_short = isinstance(key, str) or (isinstance(key, int) and abs(key) < 1 << 64)
    return str(key).encode(errors="backslashreplace").decode() if is_short else type(key).__name__
