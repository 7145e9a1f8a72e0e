"""Writing a .pt file a tensor at a time. The same content always gives the same bytes."""

import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensormill.core.atomic import partial_path, plain_file_opener
from tensormill.core.disk import require_room
from tensormill.meta.torchfile.values import STORAGE_TYPES, Graph, Inert, Storage, Tensor

_STORAGE_NAMES = {dtype: name for name, dtype in STORAGE_TYPES.items()}
_ALIGNMENT = 64  # as torch's, so that a memory map's rows start on cache lines
_FIXED_HEADER, _ZIP64_FIELD, _FIELD_HEADER = 30, 20, 4


@dataclass(frozen=True)
class _Global:
    """A name in a module that is not installed here. pickle wants it to look callable."""

    module: str
    name: str

    def __call__(self) -> None:
        raise NotImplementedError


_REBUILD, _GRAPH = _Global("torch._utils", "_rebuild_tensor_v2"), _Global("igraph", "Graph")
_STORAGE_GLOBALS = {dtype: _Global("torch", name) for dtype, name in _STORAGE_NAMES.items()}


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
        return "storage", _STORAGE_GLOBALS[value.dtype], key, "cpu", value.count

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            layout = value.offset, value.shape, value.strides
            return _REBUILD, (value.storage, *layout, False, self._no_hooks)
        if isinstance(value, Graph):
            return _GRAPH, *value.__reduce__()[1:]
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


def save(path: Path, content: Any) -> None:
    """Raises pickle.PicklingError for content that is not plain data, Tensors and Graphs."""
    pickled = io.BytesIO()
    pickler = _Pickler(pickled)
    try:
        pickler.dump(content)
    except (RecursionError, KeyError, TypeError, AttributeError) as error:
        raise pickle.PicklingError(type(error).__name__) from None
    path.parent.mkdir(parents=True, exist_ok=True)
    size = pickled.tell() + sum(one.count * one.dtype.itemsize for one in pickler.keys)
    require_room(path.parent, size, f"Writing {path.name}")
    partial = partial_path(path)
    try:
        with (
            open(partial, "wb", opener=plain_file_opener) as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            _add(archive, file, "data.pkl", pickled.getbuffer())
            _add(archive, file, "byteorder", b"little")
            for storage, key in pickler.keys.items():
                _add(archive, file, f"data/{key}", storage.array().view(np.uint8).data)
            _add(archive, file, "version", b"3\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _add(archive: zipfile.ZipFile, file: IO[bytes], name: str, data: bytes | memoryview) -> None:
    entry = zipfile.ZipInfo(f"archive/{name}")
    entry.create_system = 3  # it would follow the machine
    large = len(data) > zipfile.ZIP64_LIMIT
    header = _FIXED_HEADER + len(entry.filename) + _FIELD_HEADER + _ZIP64_FIELD * large
    padding = -(file.tell() + header) % _ALIGNMENT
    entry.extra = b"FB" + struct.pack("<H", padding) + bytes(padding)
    with archive.open(entry, "w", force_zip64=large) as target:
        target.write(data)
