"""Choosing the reader. Each is imported when it is needed, as their libraries are slow to load."""

import importlib.util
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import Checkpoint, is_table, why_unrecognised
from tensormill.weights.options import Reader
from tensormill.weights.readers.bundle import read_bundle
from tensormill.weights.tensor import Contents


@contextmanager
def open_checkpoint(checkpoint: Checkpoint, reader: Reader, scratch: Path) -> Iterator[Contents]:
    """Its tensors, in order of name. They can be read until the block ends."""
    with _opened(checkpoint, reader, scratch) as contents:
        if not contents.tensors:
            raise UserError(f"{checkpoint.path} holds no tensors. Check that it is the right one.")
        contents.tensors.sort(key=lambda tensor: tensor.name)
        yield contents


def _opened(
    checkpoint: Checkpoint, reader: Reader, scratch: Path
) -> AbstractContextManager[Contents]:
    if checkpoint.kind == "keras":
        from tensormill.weights.readers.keras_files import open_keras

        return open_keras(checkpoint.path, scratch)
    if reader == "tensorflow":
        if importlib.util.find_spec("tensorflow") is None:
            raise UserError(
                "this Python has no TensorFlow. Install tensorflow-cpu, or run "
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
