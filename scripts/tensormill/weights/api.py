"""The functions that `tensormill.weights` offers to Python programs."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import local_path, require_existing
from tensormill.sources.stage import stage
from tensormill.weights.convert import convert_weights, save_pickle
from tensormill.weights.locate import needs_staging
from tensormill.weights.readers.pickles import read_pickle
from tensormill.weights.requests import ConvertOptions, ConvertRequest, Reader, WeightsLocation
from tensormill.weights.tensor import (
    DTYPES,
    STRING,
    Array,
    LazyTensor,
    from_array,
)

AnyPath = str | os.PathLike[str]


def load_tf_checkpoint(
    input_path: AnyPath,
    output_path: AnyPath | None = None,
    *,
    protocol: Literal[2, 4] = 2,
    reader: Reader = "builtin",
) -> dict[str, Array]:
    """Return a checkpoint's arrays by name, and pickle them to `output_path` if there is item."""
    source = WeightsLocation(os.fspath(input_path))
    out = None if output_path is None else _pickle_path(output_path, protocol)
    with tempfile.TemporaryDirectory() as scratch:
        staged = None
        if needs_staging(local_path(source.url), None):
            staged = Path(scratch, "source")
            stage(local_path(source.url), staged, SourceLimits())
        request = ConvertRequest(
            options=ConvertOptions(source=source, protocol=protocol, reader=reader),
            out=out,
            output_kind="arrays",
            staged_source=staged,
        )
        return convert_weights(request)


def load_pickled_tf_checkpoint(input_path: AnyPath) -> dict[str, Any]:
    """Return a pickled dict of arrays, ours or anyone's, without running any code from it."""
    path = local_path(os.fspath(input_path))
    require_existing(path)
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a pickle, such as {path / 'weights.pickle'}.")
    return read_pickle(path)


def save_pickled_tf_checkpoint(
    name_to_array: Mapping[str, Any], output_path: AnyPath, *, protocol: Literal[2, 4] = 2
) -> None:
    """Write a pickle that any NumPy loads. The file appears whole or not at all."""
    path = _pickle_path(output_path, protocol)
    if not name_to_array:
        raise UserError(f"{path}: there are no arrays to save. Pass at least item.")
    save_pickle([_as_tensor(name, value) for name, value in name_to_array.items()], path, protocol)


def _pickle_path(output_path: AnyPath, protocol: int) -> Path:
    path = Path(output_path).expanduser()
    if protocol not in (2, 4):
        raise UserError(f"{path}: the protocol must be 2 or 4, not {protocol!r}.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'weights.pickle'}.")
    return path


def _as_tensor(name: Any, value: Any) -> LazyTensor:
    try:
        array = np.asarray(value, object if isinstance(value, bytes) else None)
    except ValueError:
        raise UserError(f"{name!r} cannot be saved. Give its rows item length.") from None
    is_text = array.dtype.kind in "OS" and all(isinstance(item, bytes) for item in array.flat)
    dtype = STRING if is_text else array.dtype.name
    if not isinstance(name, str) or dtype not in DTYPES:
        raise UserError(
            f"{name!r} cannot be saved. Use text names, and arrays of numbers or bytes."
        )
    return from_array(name, array)
