"""MNIST's IDX files and SVHN's MATLAB files."""

import gzip
import math
import struct
import zlib
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tensormill.packed.raw_set import Choices, RawSet, checked_batch, malformed, require_small
from tensormill.sources.source_files import File, SourceFiles


def read_mnist(found: SourceFiles, choices: Choices) -> RawSet:
    prefix = "train" if choices.part == "train" else "t10k"
    hint = "List both the images and the labels under `source`, or name their folder."
    # Some mirrors and unpackers put a dot before "idx".
    images, labels = (
        found.one(
            f"{prefix}-{name}-ubyte.gz", f"{prefix}-{name.replace('-', '[-.]')}-ubyte", hint=hint
        )
        for name in ("images-idx3", "labels-idx1")
    )
    batch = checked_batch(labels, _read_idx(images, 3)[:, None], _read_idx(labels, 1), 0, 9)
    return RawSet(batches=[replace(batch, file=images)])


def _read_idx(file: File, dimensions: int) -> NDArray[np.uint8]:
    with file.path.open("rb") as raw:
        # By content, as browsers unzip a download and keep its name.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            if stream.read(4) != bytes([0, 0, 8, dimensions]):
                raise malformed(file, "it does not start like MNIST's IDX file of that name")
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            require_small(file, size := math.prod(shape))
            data = stream.read(size + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile, struct.error):
            raise malformed(file, "it is cut short or damaged") from None
    if len(data) != size or not size:
        raise malformed(file, f"it does not hold the {size:,} bytes that its header promises")
    return np.frombuffer(data, np.uint8).reshape(shape)


def read_svhn(found: SourceFiles, choices: Choices) -> RawSet:
    from scipy.io import loadmat

    file = found.one(f"{choices.part}_32x32.mat", hint="Name that file, or change `part`.")
    require_small(file, file.path.stat().st_size)
    try:
        content = loadmat(file.path, variable_names=["X", "y"])
        pixels, labels = content["X"], content["y"]
    except Exception:  # SciPy raises many kinds on damaged data
        raise malformed(file, "it is not a whole MATLAB file with `X` and `y`") from None
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[:3] != (32, 32, 3):
        raise malformed(file, "its `X` is not uint8 [32, 32, 3, images]")
    batch = checked_batch(file, pixels.transpose(3, 2, 0, 1), labels.ravel(), 0, 10)
    return RawSet(batches=[replace(batch, labels=batch.labels % 10)])  # 10 means the digit 0
