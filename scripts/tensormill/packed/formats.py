"""The datasets that are published as arrays of pixels, and the file names that give them away.

CIFAR-10, CIFAR-100 and ImageNet32 are dicts of planar 32x32 images, pickled or in .npz files.
MNIST has IDX files, and SVHN has MATLAB files.
"""

import gzip
import math
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain_data_allow_list
from tensormill.core.phrases import examples
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.packed.raw_set import (
    Choices,
    ImageBatch,
    RawSet,
    checked_batch,
    chosen_level,
    malformed,
    require_small,
)
from tensormill.sources.source_files import File, SourceFiles

_SHAPE = (3, 32, 32)


@dataclass(frozen=True)
class RawFormat:
    read: Callable[[SourceFiles, Choices], RawSet]
    signs: tuple[tuple[str, ...], ...]  # file names; all those of any one group give it away
    parts: Mapping[str, str] = field(default_factory=dict)  # the names of each one's files

    def is_in(self, found: SourceFiles) -> bool:
        return any(all(map(found.named, group)) for group in self.signs)


def read_cifar10(found: SourceFiles, choices: Choices) -> RawSet:
    files, notes = _numbered(found, choices, "data_batch_", 5, "test_batch")
    names = _class_names(found, "batches.meta", "label_names")
    return RawSet(
        batches=_batches(files, "labels", first=0, last=9), class_names=names, notes=notes
    )


def read_cifar100(found: SourceFiles, choices: Choices) -> RawSet:
    level = chosen_level(choices, "fine", "coarse")
    last = 99 if level == "fine" else 19
    return RawSet(
        batches=_batches([found.one(choices.part)], f"{level}_labels", first=0, last=last),
        class_names=_class_names(found, "meta", f"{level}_label_names"),
        level=level,
    )


def read_imagenet32(found: SourceFiles, choices: Choices) -> RawSet:
    files, notes = _numbered(found, choices, "train_data_batch_", 10, "val_data")
    return RawSet(batches=_batches(files, "labels", first=1, last=1000), notes=notes)


def _numbered(
    found: SourceFiles, choices: Choices, prefix: str, count: int, test: str
) -> tuple[list[File], list[str]]:
    if choices.part == "test":
        return [found.one(test, f"{test}.npz")], []
    matches = (re.fullmatch(rf"{prefix}(\d+)(\.npz)?", file.name) for file in found.files)
    numbers = sorted({int(match[1]) for match in matches if match})
    if not numbers:
        raise UserError(
            f"{found.origin} has no {prefix}1. Name the training download, or set `part` to test."
        )
    missing = [f"{prefix}{number}" for number in range(1, count + 1) if number not in numbers]
    files = [found.one(f"{prefix}{number}", f"{prefix}{number}.npz") for number in numbers]
    return files, [f"incomplete: it lacks {examples(missing)}"] if missing else []


def _batches(files: list[File], key: str, first: int, last: int) -> Iterator[ImageBatch]:
    for file in files:
        data, labels = _fields(file, "data", key)
        if isinstance(data, list) and _are_equal_bytes(data):
            data = np.frombuffer(b"".join(data), np.uint8).reshape(len(data), -1)
        is_bytes = isinstance(data, np.ndarray) and data.dtype == np.uint8
        if not is_bytes or data.shape[1:] != (np.prod(_SHAPE),):
            raise malformed(file, "its `data` is not rows of 3,072 bytes, as 32x32 images give")
        yield checked_batch(file, np.asarray(data).reshape(-1, *_SHAPE), labels, first, last)


def _are_equal_bytes(rows: list[Any]) -> bool:
    """Whether all are `bytes`, of one length."""
    return set(map(type, rows)) == {bytes} and len(set(map(len, rows))) == 1


def _class_names(found: SourceFiles, name: str, key: str) -> list[str]:
    if not found.named(name):
        return []
    file = found.one(name)
    [names] = _fields(file, key)
    if not isinstance(names, list) or not all(isinstance(item, str | bytes) for item in names):
        raise malformed(file, f"its `{key}` is not a list of names")
    return list(map(_text, names))


def _fields(file: File, *keys: str) -> list[Any]:
    require_small(file, file.path.stat().st_size)
    if file.name.endswith(".npz"):
        content = _read_npz(file, keys)
    else:
        with file.path.open("rb") as stream:
            content = AllowListUnpickler(stream, file.origin, plain_data_allow_list()).load()
    fields = {}
    if isinstance(content, dict):
        fields = {_text(key): value for key, value in content.items()}
    for key in keys:
        if key not in fields:
            raise malformed(file, f"it has no `{key}`")
    return [fields[key] for key in keys]


def _read_npz(file: File, keys: tuple[str, ...]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            require_small(file, sum(entry.file_size for entry in archive.infolist()))
        with np.load(file.path, allow_pickle=False) as arrays:
            return {key: arrays[key] for key in keys if key in arrays}
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError):
        raise malformed(file, "it is not a whole .npz file of plain arrays") from None


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def read_mnist(found: SourceFiles, choices: Choices) -> RawSet:
    prefix = "train" if choices.part == "train" else "t10k"
    hint = "List both the images and the labels under `source`, or name their folder."
    # Some mirrors and unpackers put a dot before "idx".
    images = found.one(
        f"{prefix}-images-idx3-ubyte.gz", f"{prefix}-images[-.]idx3-ubyte", hint=hint
    )
    labels = found.one(
        f"{prefix}-labels-idx1-ubyte.gz", f"{prefix}-labels[-.]idx1-ubyte", hint=hint
    )
    pixels = _read_idx(images, dimensions=3)[:, None]
    batch = checked_batch(labels, pixels, _read_idx(labels, dimensions=1), first=0, last=9)
    return RawSet(batches=[replace(batch, file=images)])


def _read_idx(file: File, dimensions: int) -> NDArray[np.uint8]:
    with file.path.open("rb") as raw:
        # By content, as browsers unzip a download and keep its name.
        stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
        try:
            if stream.read(4) != bytes([0, 0, 8, dimensions]):
                raise malformed(file, "it does not start like MNIST's IDX file of that name")
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
            size = math.prod(shape)
            require_small(file, size)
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
        pixels = content["X"]
        labels = content["y"]
    except Exception:  # SciPy raises many kinds on damaged data
        raise malformed(file, "it is not a whole MATLAB file with `X` and `y`") from None
    if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[:3] != (32, 32, 3):
        raise malformed(file, "its `X` is not uint8 [32, 32, 3, images]")
    batch = checked_batch(file, pixels.transpose(3, 2, 0, 1), labels.ravel(), first=0, last=10)
    return RawSet(batches=[replace(batch, labels=batch.labels % 10)])  # 10 means the digit 0


ARRAY_FORMATS = {
    "imagenet32": RawFormat(
        read_imagenet32,
        (("train_data_batch_*",), ("val_data",), ("val_data.npz",)),
        {"train": "train_data_batch_*", "test": "val_data*"},
    ),
    "cifar10": RawFormat(
        read_cifar10,
        (("data_batch_[1-5]",), ("test_batch",)),
        {"train": "data_batch_[1-5]", "test": "test_batch"},
    ),
    "cifar100": RawFormat(
        read_cifar100,
        (("train", "meta"), ("test", "meta"), ("train", "test")),
        {"train": "train", "test": "test"},
    ),
    "mnist": RawFormat(
        read_mnist,
        (("t*idx[13]-ubyte*",),),
        {"train": "train-*idx[13]-ubyte*", "test": "t10k-*idx[13]-ubyte*"},
    ),
    "svhn": RawFormat(
        read_svhn,
        (("*_32x32.mat",),),
        {part: f"{part}_32x32.mat" for part in ("train", "test", "extra")},
    ),
}
