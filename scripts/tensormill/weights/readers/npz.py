"""NumPy's `.npz`. One array is in memory at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError

from numpy.lib import format as npy

from tensormill.core.errors import UserError
from tensormill.weights.tensor import STRING, Array, Contents, Tensor, from_array

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, TokenError)


def read_npz(path: Path) -> Contents:
    contents = Contents()
    with _blaming(path):
        archive = zipfile.ZipFile(path)  # it stays open for as long as a tensor refers to it
        for entry in archive.infolist():
            with archive.open(entry) as file:
                is_first = npy.read_magic(file) == (1, 0)
                read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
                shape, _, kind = read(file)
                size = file.tell() + math.prod(shape) * kind.itemsize
            if not kind.hasobject and (size != entry.file_size or min(shape, default=0) < 0):
                raise ValueError(entry.filename)
            dtype = STRING if kind.kind in "SU" else kind.name
            blocks = partial(_blocks, path, archive, entry)
            contents.add(Tensor(entry.filename.removesuffix(".npy"), dtype, shape, blocks))
    return contents


def _blocks(path: Path, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[Array]:
    with _blaming(path), archive.open(entry) as file:
        array = npy.read_array(file, allow_pickle=False)
    return from_array(entry.filename, array).blocks()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise UserError(f"{path} is cut short or damaged. Download or copy it again.") from None
