"""Choosing a checkpoint's reader. Those whose libraries are slow to load are imported late."""

import importlib.util
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import (
    SHARD_MAPS,
    Checkpoint,
    is_table,
    require_files,
    shards_of,
    why_unrecognised,
)
from tensormill.weights.readers.array_files import read_npz, read_safetensors
from tensormill.weights.readers.bundle import read_bundle
from tensormill.weights.readers.frozen_graph import read_frozen_graph
from tensormill.weights.readers.pickles import read_paddle, read_pickled_weights, read_torch
from tensormill.weights.requests import Reader
from tensormill.weights.tensor import MAX_RANK, CheckpointContents

_FILE_READERS = {
    "graph": read_frozen_graph,
    "safetensors": read_safetensors,
    "torch": read_torch,
    "paddle": read_paddle,
    "pickle": read_pickled_weights,
    "npz": read_npz,
}


@contextmanager
def open_checkpoint(
    checkpoint: Checkpoint, reader: Reader, scratch: Path
) -> Iterator[CheckpointContents]:
    """Its tensors, in order of name. They can be read until the block ends."""
    with _opened(checkpoint, reader, scratch) as contents:
        if not contents.tensors:
            raise UserError(f"{checkpoint.path} holds no tensors. Check that it is the right one.")
        _require_sound(checkpoint.path, contents)
        contents.tensors.sort(key=lambda tensor: tensor.name)
        yield contents


def _opened(
    checkpoint: Checkpoint, reader: Reader, scratch: Path
) -> AbstractContextManager[CheckpointContents]:
    if checkpoint.kind == "keras":
        from tensormill.weights.readers.keras_files import open_keras

        return open_keras(checkpoint.path, scratch)
    if checkpoint.kind not in ("bundle", "v1"):
        return nullcontext(_read_files(checkpoint))
    if reader == "tensorflow":
        if importlib.util.find_spec("tensorflow") is None:
            raise UserError(
                "this Python has no TensorFlow. Install tensorflow, or run "
                "`tensormill weights --reader tensorflow`, which sets it up."
            )
        from tensormill.weights.readers.through_tensorflow import open_with_tensorflow

        return open_with_tensorflow(checkpoint)
    if checkpoint.kind == "bundle":
        return nullcontext(read_bundle(checkpoint.path))
    if not is_table(checkpoint.files[0]):
        raise why_unrecognised(checkpoint.files[0], "a checkpoint")
    raise UserError(
        f"{checkpoint.path} is in TensorFlow's old V1 format, which needs TensorFlow to read. "
        "Set `reader: tensorflow` in the config, or pass --reader tensorflow."
    )


def _read_files(checkpoint: Checkpoint) -> CheckpointContents:
    path = checkpoint.path
    contents = CheckpointContents()
    files = shards_of(path) if path.name.endswith(tuple(SHARD_MAPS)) else [path]
    require_files(path, files)
    for part in map(_FILE_READERS[checkpoint.kind], files):
        contents.tensors += part.tensors
        contents.skipped |= part.skipped
    return contents


def _require_sound(path: Path, contents: CheckpointContents) -> None:
    counts = Counter(tensor.name for tensor in contents.tensors)
    twice = [name for name, count in counts.items() if count > 1]
    if twice:
        raise UserError(f"{path} has several tensors of each of these names. Save it again:", twice)
    for tensor in contents.tensors:
        if len(tensor.shape) > MAX_RANK:
            raise UserError(
                f"{path}: {tensor.name} has over {MAX_RANK} axes. Save the file again without it."
            )
