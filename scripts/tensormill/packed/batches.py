"""CIFAR-10, CIFAR-100 and ImageNet32: dicts of planar 32x32 images, pickled or in .npz files."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain_data_allow_list
from tensormill.core.phrases import examples
from tensormill.core.unpickle import AllowListUnpickler
from tensormill.packed.raw_set import (
    Batch,
    Choices,
    RawSet,
    checked_batch,
    chosen_level,
    malformed,
    require_small,
)
from tensormill.sources.source_files import File, SourceFiles

_SHAPE = (3, 32, 32)


def read_cifar10(found: SourceFiles, choices: Choices) -> RawSet:
    files, notes = _numbered(found, choices, "data_batch_", 5, "test_batch")
    names = _class_names(found, "batches.meta", "label_names")
    return RawSet(batches=_batches(files, "labels", 0, 9), class_names=names, notes=notes)


def read_cifar100(found: SourceFiles, choices: Choices) -> RawSet:
    level = chosen_level(choices, "fine", "coarse")
    last = 99 if level == "fine" else 19
    return RawSet(
        batches=_batches([found.one(choices.part)], f"{level}_labels", 0, last),
        class_names=_class_names(found, "meta", f"{level}_label_names"),
        level=level,
    )


def read_imagenet32(found: SourceFiles, choices: Choices) -> RawSet:
    files, notes = _numbered(found, choices, "train_data_batch_", 10, "val_data")
    return RawSet(batches=_batches(files, "labels", 1, 1000), notes=notes)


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


def _batches(files: list[File], key: str, first: int, last: int) -> Iterator[Batch]:
    for file in files:
        data, labels = _fields(file, "data", key)
        if isinstance(data, list) and {*map(type, data)} == {bytes} and len({*map(len, data)}) == 1:
            data = np.frombuffer(b"".join(data), np.uint8).reshape(len(data), -1)
        is_bytes = isinstance(data, np.ndarray) and data.dtype == np.uint8
        if not is_bytes or data.shape[1:] != (np.prod(_SHAPE),):
            raise malformed(file, "its `data` is not rows of 3,072 bytes, as 32x32 images give")
        yield checked_batch(file, np.asarray(data).reshape(-1, *_SHAPE), labels, first, last)


def _class_names(found: SourceFiles, name: str, key: str) -> list[str]:
    if not found.named(name):
        return []
    [names] = _fields(file := found.one(name), key)
    if not isinstance(names, list) or not all(isinstance(one, str | bytes) for one in names):
        raise malformed(file, f"its `{key}` is not a list of names")
    return [_text(one) for one in names]


def _fields(file: File, *keys: str) -> list[Any]:
    require_small(file, file.path.stat().st_size)
    if file.name.endswith(".npz"):
        content = _read_npz(file, keys)
    else:
        with file.path.open("rb") as stream:
            content = AllowListUnpickler(stream, file.origin, plain_data_allow_list()).load()
    fields = {_text(k): v for k, v in content.items()} if isinstance(content, dict) else {}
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
