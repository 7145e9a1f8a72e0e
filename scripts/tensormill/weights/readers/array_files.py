"""NumPy's `.npz` and safetensors, which hold named arrays and nothing else."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy

from tensormill.core.errors import UserError
from tensormill.weights.tensor import (
    BLOCK_BYTES,
    SAFETENSORS_CODES,
    STRING,
    Array,
    CheckpointContents,
    LazyTensor,
    from_array,
    numpy_type,
)

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, TokenError)


def read_npz(path: Path) -> CheckpointContents:
    """One array is in memory at a time."""
    contents = CheckpointContents()
    with _blaming(path):
        archive = zipfile.ZipFile(path)  # it stays open for as long as a tensor refers to it
        for entry in archive.infolist():
            with archive.open(entry) as file:
                if npy.read_magic(file) == (1, 0):
                    shape, _, kind = npy.read_array_header_1_0(file)
                else:
                    shape, _, kind = npy.read_array_header_2_0(file)
                size = file.tell() + math.prod(shape) * kind.itemsize
            if not kind.hasobject and (size != entry.file_size or min(shape, default=0) < 0):
                raise ValueError(entry.filename)
            dtype = STRING if kind.kind in "SU" else kind.name
            blocks = partial(_npz_blocks, path, archive, entry)
            contents.add(LazyTensor(entry.filename.removesuffix(".npy"), dtype, shape, blocks))
    return contents


def _npz_blocks(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[Array]:
    with _blaming(path), archive.open(entry) as file:
        array = npy.read_array(file, allow_pickle=False)
    return from_array(entry.filename, array).blocks()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise UserError(f"{path} is cut short or damaged. Download or copy it again.") from None


_TYPE_NAMES = {code: name for name, code in SAFETENSORS_CODES.items()}


def read_safetensors(path: Path) -> CheckpointContents:
    """Its library checks and lists the file, but gives NumPy no float8 and no blocks."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            parts = {name: file.get_slice(name) for name in file.offset_keys()}
            listed = [(name, part.get_dtype(), part.get_shape()) for name, part in parts.items()]
    except SafetensorError as error:
        raise UserError(
            f"{path} is cut short or damaged ({error}). Download or copy it again."
        ) from None
    # The library has checked that the tensors fill the rest of the file, with no gaps.
    contents = CheckpointContents()
    start = path.stat().st_size
    for name, code, shape in reversed(listed):
        digits = re.search(r"\d+", code)
        bits = int(digits[0]) if digits else 8  # BOOL names none
        start -= math.prod(shape) * bits // 8
        dtype = _TYPE_NAMES.get(code, code)
        blocks = partial(_safetensors_blocks, path, start, dtype, math.prod(shape))
        contents.add(LazyTensor(name, dtype, tuple(shape), blocks))
    return contents


def _safetensors_blocks(path: Path, start: int, dtype: str, count: int) -> Iterator[Array]:
    kind = numpy_type(dtype)
    with path.open("rb") as file:
        file.seek(start)
        for left in range(count * kind.itemsize, 0, -BLOCK_BYTES):
            data = file.read(min(left, BLOCK_BYTES))
            if len(data) < min(left, BLOCK_BYTES):
                raise UserError(f"{path} shrank while it was read. Run again once it is whole.")
            yield np.frombuffer(data, kind)
