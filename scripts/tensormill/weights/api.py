"""The functions that `tensormill.weights` offers to Python programs."""

import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.sources.limits import SourceLimits
from tensormill.sources.location import local_path, require_existing
from tensormill.sources.stage import stage
from tensormill.weights.locate import needs_staging
from tensormill.weights.options import Reader
from tensormill.weights.readers.any_checkpoint import open_checkpoint
from tensormill.weights.readers.pickles import read_pickle
from tensormill.weights.report import remarks
from tensormill.weights.source import Source
from tensormill.weights.tensor import (
    DTYPES,
    EXTENDED_FLOATS,
    STRING,
    Array,
    Contents,
    Tensor,
    from_array,
)
from tensormill.weights.writers.any_format import writing

AnyPath = str | os.PathLike[str]


def load_tf_checkpoint(
    input_path: AnyPath,
    output_path: AnyPath | None = None,
    *,
    protocol: Literal[2, 4] = 2,
    reader: Reader = "builtin",
) -> dict[str, Array]:
    """Return a checkpoint's arrays by name, and pickle them to `output_path` if there is one."""
    source = Source(local_path(os.fspath(input_path)))
    with tempfile.TemporaryDirectory() as scratch:
        if needs_staging(source.path, None):
            source = replace(source, staged=Path(scratch, "source"))
            stage(source.path, Path(scratch, "source"), SourceLimits())
        with (
            source.opened() as checkpoint,
            open_checkpoint(checkpoint, reader, Path(scratch)) as contents,
        ):
            if output_path is not None:
                _require_no_input(Path(output_path), [source.path, *checkpoint.files])
            contents.require_known_types()
            arrays = {tensor.name: _as_pickled(tensor) for tensor in contents.tensors}
    _remark(source.path, contents)
    if output_path is not None:
        save_pickled_tf_checkpoint(arrays, output_path, protocol=protocol)
    return arrays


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
    path = Path(output_path).expanduser()
    if protocol not in (2, 4):
        raise UserError(f"{path}: the protocol must be 2 or 4, not {protocol!r}.")
    if not name_to_array:
        raise UserError(f"{path}: there are no arrays to save. Pass at least one.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file, such as {path / 'weights.pickle'}.")
    tensors = [_as_tensor(name, value) for name, value in name_to_array.items()]
    with writing(tensors, {"pickle": path}, protocol, hashed=False):
        if path.exists():
            say(f"{path} exists already, and is replaced.")
    _remark(path, Contents(tensors))


def _require_no_input(output: Path, inputs: list[Path]) -> None:
    output = output.expanduser()
    if output.exists() and any(one.is_file() and output.samefile(one) for one in inputs):
        raise UserError(f"{output} is a file of the checkpoint itself. Name another output.")


def _as_pickled(tensor: Tensor) -> Array:
    values = tensor.whole()
    return values.astype(np.float32) if tensor.dtype in EXTENDED_FLOATS else values


def _as_tensor(name: Any, value: Any) -> Tensor:
    try:
        array = np.asarray(value, object if isinstance(value, bytes) else None)
    except ValueError:
        raise UserError(f"{name!r} cannot be saved. Give its rows one length.") from None
    is_text = array.dtype.kind in "OS" and all(isinstance(one, bytes) for one in array.flat)
    dtype = STRING if is_text else array.dtype.name
    if not isinstance(name, str) or dtype not in DTYPES:
        raise UserError(
            f"{name!r} cannot be saved. Use text names, and arrays of numbers or bytes."
        )
    return from_array(name, array)


def _remark(path: Path, contents: Contents) -> None:
    if lines := remarks(contents, ["pickle"]):
        say(f"{path}:", *lines)
