"""`reader: tensorflow`: TensorFlow's own reading, a whole tensor at a time."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # or it announces itself
import tensorflow as tf

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import DATA_SHARD, INDEX, V1_SHARD, Checkpoint, require_files
from tensormill.weights.readers.wire import TYPE_NAMES, open_table
from tensormill.weights.tensor import Array, CheckpointContents, LazyTensor, blocks_of, numpy_type


@contextmanager
def open_with_tensorflow(checkpoint: Checkpoint) -> Iterator[CheckpointContents]:
    _require_sound(checkpoint)
    # TensorFlow takes a path for a glob pattern, so it is shown links with plain names.
    with tempfile.TemporaryDirectory() as folder:
        alias = os.path.join(folder, "checkpoint")
        for file in checkpoint.files:
            os.symlink(file.absolute(), alias + file.name.removeprefix(checkpoint.path.name))
        pattern = f"{alias}*" if checkpoint.kind == "v1" else alias
        blaming = partial(_blaming, checkpoint.path, alias)
        with blaming("it"):
            reader = tf.train.load_checkpoint(pattern)
            shapes = reader.get_variable_to_shape_map()
            dtypes = reader.get_variable_to_dtype_map()

        def blocks(name: str, dtype: str) -> Iterator[Array]:
            # The op reads V1's partitioned variables, which the reader's get_tensor refuses.
            with blaming(f"the tensor {name}"):
                [value] = tf.raw_ops.RestoreV2(
                    prefix=pattern,
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[dtypes[name]],
                )
            yield from blocks_of(np.asarray(value.numpy(), numpy_type(dtype)), dtype)

        contents = CheckpointContents()
        for name, shape in shapes.items():
            dtype = TYPE_NAMES.get(dtypes[name].as_datatype_enum, dtypes[name].name)
            contents.add(LazyTensor(name, dtype, tuple(shape), partial(blocks, name, dtype)))
        yield contents


def _require_sound(checkpoint: Checkpoint) -> None:
    """TensorFlow passes over a missing V1 shard, and may abort on a damaged table."""
    prefix = checkpoint.path
    is_v1 = checkpoint.kind == "v1"
    tables = list(checkpoint.files) if is_v1 else [Path(f"{prefix}{INDEX}")]
    require_files(prefix, tables)
    first = checkpoint.files[0]
    shard_name = V1_SHARD if is_v1 else DATA_SHARD
    if shard := shard_name.fullmatch(first.name):
        start = first.name[: shard.start(2)]
        count = shard[3]
        names = (f"{start}{number:05}-of-{count}" for number in range(int(count)))
        require_files(prefix, [first.with_name(name) for name in names])
    for path in tables:
        with open_table(path, "a checkpoint") as table:
            for _ in table.blocks():  # reading them compares their checksums
                pass


@contextmanager
def _blaming(prefix: Path, alias: str, part: str) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, RuntimeError, ValueError, KeyError) as error:
        cause = str(getattr(error, "message", error)).rpartition("}} ")[2].partition(" [Op:")[0]
        raise UserError(
            f"{prefix}: TensorFlow cannot read {part} ({cause.replace(alias, prefix.name)}). "
            "If the checkpoint is damaged, copy or download it again."
        ) from None
