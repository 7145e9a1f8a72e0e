"""Writing a .pt file a tensor at a time. The same content always gives the same bytes."""

import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensormill.core.atomic import partial_path, plain_file_opener
from tensormill.core.disk import require_room
from tensormill.torchfile.values import STORAGE_CLASSES, UNTYPED, Graph, Inert, Storage, Tensor

_ALIGNMENT = 64  # as torch's, so that a memory map's rows start on cache lines
# The sizes of the parts of a zip entry's header
_FIXED_HEADER = 30
_FIELD_HEADER = 4
_ZIP64_FIELD = 20


@dataclass(frozen=True)
class _Global:
    """A name in a module that is not installed here. pickle wants it to look callable."""

    module: str
    name: str

    def __call__(self) -> None:
        raise NotImplementedError


_GRAPH = _Global("igraph", "Graph")
_REBUILD = _Global("torch._utils", "_rebuild_tensor_v2")
_REBUILD_UNTYPED = _Global("torch._utils", "_rebuild_tensor_v3")
_UNTYPED_STORAGE = _Global("torch.storage", "UntypedStorage")


class _Pickler(pickle._Pickler):  # the C one can only write names that it can import
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=2)
        self._file = file
        self._no_hooks: dict[int, Any] = OrderedDict()
        self.keys: dict[Storage, str] = {}

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Storage):
            return None
        key = self.keys.setdefault(value, str(len(self.keys)))
        if value.dtype.name in UNTYPED:
            return "storage", _UNTYPED_STORAGE, key, "cpu", value.nbytes
        kind = _Global("torch", STORAGE_CLASSES[value.dtype.name])
        return "storage", kind, key, "cpu", value.count

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            requires_grad = False
            given = (
                value.storage,
                value.offset,
                value.shape,
                value.strides,
                requires_grad,
                self._no_hooks,
            )
            dtype = value.storage.dtype if value.dtype is None else value.dtype
            if dtype.name in UNTYPED:
                return _REBUILD_UNTYPED, (*given, _Global("torch", dtype.name))
            return _REBUILD, given
        if isinstance(value, Graph):
            _, arguments, state = value.__reduce__()
            return _GRAPH, arguments, state
        if isinstance(value, np.ndarray):  # torch.load refuses NumPy's arrays by default
            return self.reducer_override(Tensor.of(value))
        if isinstance(value, dict) and type(value) not in (dict, OrderedDict):
            return OrderedDict, (), None, None, iter(value.items())
        if isinstance(value, Inert):
            raise pickle.PicklingError("an object that was not loaded")
        return NotImplemented

    def save(self, value: Any, save_persistent_id: bool = True) -> None:
        if isinstance(value, _Global):
            self._file.write(pickle.GLOBAL + f"{value.module}\n{value.name}\n".encode())
        else:
            # A storage that many tensors share is then looked up once, which loads much faster.
            is_new = isinstance(value, Storage) and value not in self.keys
            super().save(value, save_persistent_id and is_new)  # type: ignore[misc]
            if is_new:
                self.memoize(value)  # type: ignore[attr-defined]


def _pickled(content: Any) -> tuple[memoryview, dict[Storage, str]]:
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    try:
        pickler.dump(content)
    except (RecursionError, KeyError, TypeError, AttributeError) as error:
        raise pickle.PicklingError(type(error).__name__) from None
    return pickled.getbuffer(), pickler.keys


def can_save(content: Any) -> bool:
    try:
        _pickled(content)
    except pickle.PicklingError:
        return False
    return True


class Archive:
    """Takes the content, then each of its `storages` through `open`, then `finish`.

    Raises pickle.PicklingError for content that is not plain data, Tensors and Graphs.
    """

    def __init__(self, file: IO[bytes], content: Any) -> None:
        pickled, self.storages = _pickled(content)
        self._file = file
        self._zip = zipfile.ZipFile(file, "w")
        self._add("data.pkl", pickled)
        self._add("byteorder", b"little")

    def open(self, storage: Storage) -> IO[bytes]:
        return self._entry(f"data/{self.storages[storage]}", storage.nbytes)

    def finish(self) -> None:
        self._add("version", b"3\n")
        self._zip.close()

    def close(self) -> None:
        with suppress(OSError):  # the error that brought us here is the one to report
            self._zip.close()

    def _add(self, name: str, data: bytes | memoryview) -> None:
        with self._entry(name, len(data)) as entry:
            entry.write(data)

    def _entry(self, name: str, size: int) -> IO[bytes]:
        entry = zipfile.ZipInfo(f"archive/{name}")
        entry.create_system = 3  # it would follow the machine
        large = size > zipfile.ZIP64_LIMIT
        header = _FIXED_HEADER + len(entry.filename) + _FIELD_HEADER
        if large:
            header += _ZIP64_FIELD
        padding = -(self._file.tell() + header) % _ALIGNMENT
        entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
        return self._zip.open(entry, "w", force_zip64=large)


def save(path: Path, content: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        with (
            open(partial, "wb", opener=plain_file_opener) as file,
            closing(Archive(file, content)) as archive,
        ):
            size = sum(storage.nbytes for storage in archive.storages)
            require_room(path.parent, size, f"Writing {path.name}")
            for storage in archive.storages:
                with archive.open(storage) as entry:
                    entry.write(storage.array().view(np.uint8).data)
            archive.finish()
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
