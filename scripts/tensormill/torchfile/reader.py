"""Loading a .pt file, zip or old format. Tensors stay on the disk, in a memory map.

The pickle inside it is loaded with stand-ins for everything that could run code.
"""

import gc
import io
import mmap
import struct
import zipfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.numpy_pickle import plain_data_allow_list
from tensormill.core.phrases import byte_size
from tensormill.core.unpickle import Allowed, AllowListUnpickler
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.torchfile import OLD_MAGIC
from tensormill.torchfile.values import STORAGE_CLASSES, UNTYPED, Graph, Inert, Storage, Tensor

MAX_PICKLE_BYTES = 10**9  # of all that is not tensor data
_NOT_TORCHS = "was not written by torch.save. Check that it is the right file."
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of a name and an extra field
_COUNT = struct.Struct("<q")

TypeMaker = Callable[[str], np.dtype[Any]]


def load(
    path: Path,
    origin: str | None = None,
    *,
    check: bool = False,
    type_named: TypeMaker | None = None,
) -> Any:
    """`check` reads the whole file to test its checksums, which only the zip format has.

    NumPy has no bfloat16 or float8, so these are refused unless `type_named` can make them.
    """
    origin = origin or str(path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        if not (head.startswith(b"PK") or OLD_MAGIC in head[:32]):
            raise UserError(f"{origin} {failed_download(head) or _NOT_TORCHS}")
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        # Scattered reads are a quarter faster from huge pages, where the system has them.
        with suppress(AttributeError, OSError):
            mapped.madvise(mmap.MADV_HUGEPAGE)
        file.seek(0)
        try:
            if head.startswith(b"PK"):
                return _load_zip(zipfile.ZipFile(file), mapped, origin, check, type_named)
            return _load_old(file, mapped, origin, type_named)
        except (zipfile.BadZipFile, struct.error, LookupError, ValueError, TypeError, EOFError):
            raise UserError(
                f"{origin} is cut short or damaged. Download or copy it again."
            ) from None


def _load_zip(
    archive: zipfile.ZipFile,
    mapped: mmap.mmap,
    origin: str,
    check: bool,
    type_named: TypeMaker | None,
) -> Any:
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise UserError(
            f"{origin} is TorchScript, which holds code. Save `torch.jit.load(...).state_dict()`."
        )
    if "data.pkl" not in entries:
        raise UserError(f"{origin} {_NOT_TORCHS}")
    if any(entry.compress_type or entry.flag_bits & 1 for entry in entries.values()):
        raise UserError(f"{origin} has been zipped again. Use the file that torch.save wrote.")
    if "byteorder" in entries and archive.read(entries["byteorder"]) != b"little":
        raise UserError(f"{origin} is big-endian. Load and save it with torch on this machine.")
    _require_small(entries["data.pkl"].file_size, origin)
    if check and archive.testzip():
        raise zipfile.BadZipFile
    # Without a buffer to peek into, pickle makes a call for each opcode.
    pickled = io.BufferedReader(io.BytesIO(archive.read(entries["data.pkl"])))
    unpickler = TorchUnpickler(pickled, origin, len(mapped), type_named)
    content = unpickler.load()
    file = np.frombuffer(mapped, np.uint8)
    for key, storage in unpickler.storages.items():
        entry = entries[f"data/{key}"]
        name_size, extra_size = _LOCAL_HEADER.unpack_from(mapped, entry.header_offset)
        start = entry.header_offset + _LOCAL_HEADER.size + name_size + extra_size
        _attach(storage, file, start, min(start + entry.file_size, len(file)))
    return content


def _load_old(
    stream: IO[bytes], mapped: mmap.mmap, origin: str, type_named: TypeMaker | None
) -> Any:
    """Five pickles: magic, version, system, content and storage keys. Then the storages."""
    for _ in range(3):
        TorchUnpickler(stream, origin, len(mapped)).load()
    unpickler = TorchUnpickler(stream, origin, len(mapped), type_named)
    content = unpickler.load()
    keys = TorchUnpickler(stream, origin, len(mapped)).load()
    if set(keys) != unpickler.storages.keys():
        raise ValueError(keys)
    file = np.frombuffer(mapped, np.uint8)
    position = stream.tell()
    for key in keys:
        storage = unpickler.storages[key]
        if _COUNT.unpack_from(mapped, position) != (storage.count,):
            raise ValueError(key)
        position = _attach(storage, file, position + _COUNT.size, len(file))
    return content


def _attach(storage: Storage, file: Any, start: int, limit: int) -> int:
    """Say where in the file a storage lies. Return its end."""
    end = start + storage.nbytes
    if end > limit:
        raise EOFError
    storage.file = file
    storage.position = start
    return end


def _require_small(size: int, origin: str) -> None:
    if size > MAX_PICKLE_BYTES:
        raise UserError(
            f"{origin} holds {byte_size(size)} besides its tensors, over the limit of "
            f"{byte_size(MAX_PICKLE_BYTES)}. Save only the fields that are needed."
        )


# Task databases hold transforms; training checkpoints hold their command line and its paths.
_INERT_MODULES = ("torchvision.transforms.", "PIL.Image.", "argparse.", "pathlib.")
_TYPE_NAMES = {
    **{("torch", storage): dtype for dtype, storage in STORAGE_CLASSES.items()},
    **{("torch", dtype): dtype for dtype in (*STORAGE_CLASSES, *UNTYPED)},
    ("torch.storage", "UntypedStorage"): "uint8",
}


def _tensor(
    storage: Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: Any = False,
    hooks: Any = None,
    metadata: Any = None,
) -> Tensor:
    if type(storage) is not Storage or metadata:  # it holds flags that would negate the values
        raise TypeError(storage)
    return Tensor(storage, offset, shape, strides)


_ALLOWED: Allowed = {
    **_TYPE_NAMES,
    ("collections", "Counter"): Counter,  # a scheduler's milestones
    ("torch", "Size"): tuple,
    ("torch", "device"): Inert,
    ("torch", "Tensor"): Inert,
    ("torch._tensor", "_rebuild_from_type_v2"): lambda build, _, given, *__: build(*given),
    ("torch._utils", "_rebuild_tensor"): _tensor,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda tensor, *_: tensor,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda tensor, *_: tensor,
    ("igraph", "Graph"): Graph,
    # Some Pythons pickle an enum, such as an interpolation mode, as a call of getattr.
    ("builtins", "getattr"): Inert,
    ("__builtin__", "getattr"): Inert,
}


class TorchUnpickler(AllowListUnpickler):
    """`storages` collects what the tensors refer to. The caller then says where each one lies."""

    def __init__(
        self, file: IO[bytes], origin: str, size: int, type_named: TypeMaker | None = None
    ) -> None:
        def type_of(name: str) -> np.dtype[Any]:
            if name not in _TYPE_NAMES.values():
                raise TypeError(name)
            if type_named is None and name.startswith(("bfloat", "float8")):
                raise UserError(f"{origin} holds {name} tensors. Save them as float32.")
            return (type_named or np.dtype)(name)

        def untyped(
            storage: Storage,
            offset: int,
            shape: Any,
            strides: Any,
            requires_grad: Any,
            hooks: Any,
            dtype: str,
            metadata: Any = None,
        ) -> Tensor:
            tensor = _tensor(storage, offset, shape, strides, requires_grad, hooks, metadata)
            tensor.dtype = type_of(dtype)
            return tensor

        rebuild = {("torch._utils", "_rebuild_tensor_v3"): untyped}
        super().__init__(file, origin, {**plain_data_allow_list(size), **_ALLOWED, **rebuild})
        self._type_of = type_of
        self.storages: dict[str, Storage] = {}

    def load(self) -> Any:
        # Nothing here is garbage, and looking for it takes longer than the loading.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().load()
        finally:
            if was_enabled:
                gc.enable()

    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.".startswith(_INERT_MODULES):
            return Inert
        if module.startswith(("torch.nn.modules.", "torchvision.models.")):
            raise UserError(
                f"{self._origin} holds a whole model ({module}.{name}), and loading that could "
                "run code. Save its `state_dict()` instead."
            )
        return super().find_class(module, name)

    def persistent_load(self, saved: Any) -> Any:
        if saved[0] == "module":  # the old format keeps a layer's source code beside its class
            return Inert
        _, kind, key, _device, count, *view = saved
        storage = self.storages.get(key)
        if storage is None:
            if any(view) or type(count) is not int or count < 0:
                raise ValueError(saved)
            storage = Storage(self._type_of(kind), count)
            self.storages[key] = storage
        return storage
