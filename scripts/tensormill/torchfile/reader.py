"""Loading a .pt file, zip or old format. Tensors stay on the disk, in a memory map."""

import io
import mmap
import struct
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.sources.sniff import HEAD_BYTES, failed_download
from tensormill.torchfile import OLD_MAGIC
from tensormill.torchfile.unpickler import TorchUnpickler, TypeMaker
from tensormill.torchfile.values import Storage

MOST_PICKLE_BYTES = 10**9  # of all that is not tensor data
_NOT_TORCHS = "was not written by torch.save. Check that it is the right file."
_LOCAL_HEADER = struct.Struct("<26xHH")
_COUNT = struct.Struct("<q")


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
        header_size = _LOCAL_HEADER.size + sum(
            _LOCAL_HEADER.unpack_from(mapped, entry.header_offset)
        )
        start = entry.header_offset + header_size
        _place(storage, file, start, min(start + entry.file_size, len(file)))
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
    file, position = np.frombuffer(mapped, np.uint8), stream.tell()
    for key in keys:
        storage = unpickler.storages[key]
        if _COUNT.unpack_from(mapped, position) != (storage.count,):
            raise ValueError(key)
        position = _place(storage, file, position + _COUNT.size, len(file))
    return content


def _place(storage: Storage, file: Any, start: int, limit: int) -> int:
    end = start + storage.nbytes
    if end > limit:
        raise EOFError
    storage.file, storage.position = file, start
    return end


def _require_small(size: int, origin: str) -> None:
    if size > MOST_PICKLE_BYTES:
        raise UserError(
            f"{origin} holds {byte_size(size)} besides its tensors, over the limit of "
            f"{byte_size(MOST_PICKLE_BYTES)}. Save only the fields that are needed."
        )
