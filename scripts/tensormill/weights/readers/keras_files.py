"""Keras's `.h5`, `.weights.h5` and `.keras` files. A tensor's name is its path in the HDF5 file."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import h5py

from tensormill.core.disk import require_room
from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import KERAS_MAP, require_files, shards_of, why_unrecognised
from tensormill.weights.tensor import (
    FLOATS,
    STRING,
    Array,
    CheckpointContents,
    LazyTensor,
    blocks_of,
    numpy_type,
)

_IN_ZIP = "model.weights.h5"
_H5PY_ERRORS = (OSError, RuntimeError, SystemError, KeyError, ValueError, TypeError, OverflowError)


@contextmanager
def open_keras(path: Path, scratch: Path) -> Iterator[CheckpointContents]:
    files = shards_of(path) if path.name.endswith(KERAS_MAP) else [path]
    require_files(path, files)
    contents = CheckpointContents()
    roots = []
    with ExitStack() as stack:
        for file in files:
            data: Path | IO[bytes] = file
            if not h5py.is_hdf5(file):
                data = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
                _unzip_weights(file, data, scratch)
            with _blaming(file, "its structure"):
                # No lock: taking one fails on read-only and network disks.
                root = stack.enter_context(h5py.File(data, "r", locking=False))
                roots.append(root)
                _add_datasets(root, file, contents)

        def layer_names() -> dict[str, str]:
            with _blaming(path, "its layers' names"):
                return _variable_names(roots, contents.tensors)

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


def _add_datasets(root: Any, path: Path, contents: CheckpointContents) -> None:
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
        contents.add(LazyTensor(name, dtype, item.shape, partial(_blocks, item, dtype, path, name)))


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


_NUMBERED = re.compile(r"(?s)(?:(.+)/)?vars/(\d{1,9})")
_LEGACY_GROUPS = re.compile(r"\A(model|optimizer)_weights/")
_CONV = r"conv\dd(_transpose)?"
# Keras 3 numbers a layer's variables. For its stock layers, their count and ranks tell which is
# which. The key is the layer's class, or the attribute that holds it in an attention or RNN layer.
_STOCK_LAYERS = {
    rf"(einsum_|_?(query|key|value|output)_)?dense|(depthwise_)?{_CONV}": ("kernel", "bias"),
    rf"separable_{_CONV}": ("depthwise_kernel", "pointwise_kernel", "bias"),
    r"(\w+_)?cell": ("kernel", "recurrent_kernel", "bias"),
    r"embedding": ("embeddings",),
    r"batch_normalization": ("gamma", "beta", "moving_mean", "moving_variance"),
    r"(layer|group)_normalization": ("gamma", "beta"),
}


def _variable_names(roots: Sequence[Any], tensors: Sequence[LazyTensor]) -> dict[str, str]:
    """The names that the model gave its variables. `roots` are the open file, or its shards."""
    if any("layer_names" in root.attrs or "model_weights" in root for root in roots):
        return {tensor.name: _legacy_name(tensor.name) for tensor in tensors}
    layers: dict[str, dict[int, LazyTensor]] = defaultdict(dict)
    for tensor in tensors:
        if found := _NUMBERED.fullmatch(tensor.name):
            layers[found[1] or ""][int(found[2])] = tensor
    names: dict[str, str] = {}
    for path, variables in layers.items():
        scope = _scope(roots, path)
        if scope:
            leaves = _leaves(path.rpartition("/")[2], variables)
            for number, tensor in variables.items():
                names[tensor.name] = f"{scope}/{leaves.get(number, number)}"
    return names


def _legacy_name(path: str) -> str:
    """The variable's own name lies in a group that is called after its layer."""
    name = _LEGACY_GROUPS.sub("", path).removesuffix(":0")
    inner = name.partition("/")[2]
    return inner if "/" in inner and not path.startswith("optimizer_weights/") else name


def _scope(roots: Sequence[Any], path: str) -> str:
    """The names of the layers that lead to this one. Early releases of Keras 3 stored none."""
    parents = (path[: slash.start()] for slash in re.finditer("/", f"{path}/"))
    names = [_layer_name(roots, parent) for parent in parents]
    return "/".join(filter(None, names)) if names[-1] else ""


def _layer_name(roots: Sequence[Any], path: str) -> str:
    names = (root[f"{path}/vars"].attrs.get("name") for root in roots if f"{path}/vars" in root)
    return next((name for name in names if isinstance(name, str)), "")


def _leaves(layer: str, variables: dict[int, LazyTensor]) -> dict[int, str]:
    """Words such as `kernel` for a stock layer's numbered variables; none if they do not fit."""
    leaves: tuple[str, ...] = ()
    for pattern, stock_leaves in _STOCK_LAYERS.items():
        if re.fullmatch(rf"({pattern})(_\d+)?", layer):
            leaves = stock_leaves
            break
    if "bias" in leaves and len(variables) < len(leaves):
        leaves = leaves[:-1]  # a layer may have no bias, which comes last
    if sorted(variables) != list(range(len(leaves))):
        return {}
    for number, leaf in enumerate(leaves):
        tensor = variables[number]
        if tensor.dtype not in FLOATS or ("kernel" in leaf and len(tensor.shape) < 2):
            return {}
    return dict(enumerate(leaves))
