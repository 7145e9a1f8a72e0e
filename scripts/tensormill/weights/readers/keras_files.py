"""Keras's `.h5`, `.weights.h5` and `.keras` files. A tensor's name is its path in the HDF5 file."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import KERAS_MAP, require_files, shards_of, why_unrecognised
from tensormill.weights.readers.keras_names import keras_names
from tensormill.weights.tensor import STRING, Array, Contents, Tensor, blocks_of, numpy_type

_IN_ZIP = "model.weights.h5"
_H5PY_ERRORS = (OSError, RuntimeError, SystemError, KeyError, ValueError, TypeError, OverflowError)


@contextmanager
def open_keras(path: Path, scratch: Path) -> Iterator[Contents]:
    files = shards_of(path) if path.name.endswith(KERAS_MAP) else [path]
    require_files(path, files)
    contents, roots = Contents(), []
    with ExitStack() as stack:
        for file in files:
            data: Path | IO[bytes] = file
            if not h5py.is_hdf5(file):
                data = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                _unzip_weights(file, data, scratch)
            with _blaming(file, "its structure"):
                # No lock: taking one fails on read-only and network disks.
                roots.append(stack.enter_context(h5py.File(data, "r", locking=False)))
                _list(roots[-1], file, contents)

        def layer_names() -> dict[str, str]:
            with _blaming(path, "its layers' names"):
                return keras_names(roots, contents.tensors)

        contents.layer_names = layer_names
        yield contents


def _unzip_weights(path: Path, copy: IO[bytes], scratch: Path) -> None:
    """HDF5 seeks all over its file, and reading the entry through checks the zip's CRC."""
    if not zipfile.is_zipfile(path):
        raise why_unrecognised(path, "a Keras file")
    try:
        with zipfile.ZipFile(path) as archive:
            if _IN_ZIP not in archive.namelist():
                raise UserError(f"{path} holds no {_IN_ZIP}. Save it with `model.save_weights`.")
            require_room(scratch, archive.getinfo(_IN_ZIP).file_size, f"Unpacking {path}")
            with archive.open(_IN_ZIP) as entry:
                shutil.copyfileobj(entry, copy)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Copy or download it again.") from None


def _list(root: Any, path: Path, contents: Contents) -> None:
    links: dict[str, Any] = {}
    root.visititems_links(links.__setitem__)
    for name, link in links.items():
        item = None if isinstance(link, h5py.ExternalLink | h5py.SoftLink) else root[name]
        if isinstance(item, h5py.Group):
            continue
        if isinstance(item, h5py.Datatype):  # what a dataset looks like once its shape is lost
            raise UserError(f"{path} is damaged in the tensor {name}. Copy or download it again.")
        if item is None or item.external or item.is_virtual:
            raise UserError(
                f"{path}: {name} points elsewhere, which Keras never does. Save the model again."
            )
        if item.size and not item.id.get_storage_size():
            raise UserError(f"{path}: the tensor {name} was never written. Save the model again.")
        dtype = _type_name(item)
        contents.add(Tensor(name, dtype, item.shape, partial(_blocks, item, dtype, path, name)))


def _type_name(dataset: Any) -> str:
    if dataset.shape is None:
        return "null"
    if h5py.check_string_dtype(dataset.dtype):
        return STRING
    # HDF5 has no bfloat16, so Keras writes opaque pairs of bytes and says what they are.
    if dataset.dtype.str == "|V2" and dataset.attrs.get("dtype") == "bfloat16":
        return "bfloat16"
    return str(dataset.dtype.name)


def _blocks(dataset: Any, dtype: str, path: Path, name: str) -> Iterator[Array]:
    with _blaming(path, f"the tensor {name}"):
        if dtype == "bfloat16":
            dataset = dataset[...].view(numpy_type(dtype))
        yield from blocks_of(dataset, dtype)


@contextmanager
def _blaming(path: Path, part: str) -> Iterator[None]:
    try:
        yield
    except _H5PY_ERRORS as error:
        cause = "is cut short" if "truncated" in str(error) else f"is damaged in {part}"
        raise UserError(f"{path} {cause}. Copy or download it again.") from None
