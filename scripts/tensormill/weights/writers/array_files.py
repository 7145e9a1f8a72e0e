"""The formats that store each tensor as plain bytes: `.npz`, safetensors and PyTorch's."""

import json
import struct
import zipfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from numpy.lib.format import write_array_header_1_0

from tensormill.core.errors import UserError
from tensormill.torchfile import values
from tensormill.torchfile.writer import Archive
from tensormill.weights.tensor import (
    SAFETENSORS_CODES,
    STRING,
    Array,
    LazyTensor,
    numpy_type,
    raw_bytes,
)
from tensormill.weights.writers.base import OutputFile, Writer, in_type


class NpzWriter(Writer):
    """An uncompressed zip with a `.npy` for each tensor."""

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        super().__init__(output, tensors)
        names = {tensor.name for tensor in tensors}
        for name in sorted(names):
            # A zip ends a name at a NUL, and np.load answers `a.npy` with the tensor `a`.
            if "\0" in name or (name.endswith(".npy") and name.removesuffix(".npy") in names):
                raise UserError(f"npz cannot hold a tensor called {name}. Rename it.")
        self._archive = zipfile.ZipFile(self._file, "w")
        self._open_entry = ExitStack()

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        # Strings would need a pickle inside, which np.load refuses.
        return None if dtype == STRING else Writer.stored_type(dtype)

    def begin(self, tensor: LazyTensor) -> None:
        self._stored = numpy_type(self.stored_type(tensor.dtype) or tensor.dtype)
        undated = zipfile.ZipInfo(f"{tensor.name}.npy")
        entry = self._archive.open(undated, "w", force_zip64=True)
        self._entry = self._open_entry.enter_context(entry)
        header = {"descr": self._stored.str, "fortran_order": False, "shape": tensor.shape}
        write_array_header_1_0(self._entry, header)

    def write(self, block: Array) -> None:
        self._entry.write(raw_bytes(in_type(block, self._stored)))

    def end(self) -> None:
        self._open_entry.close()
        self._output.settle()

    def finish(self) -> None:
        self._archive.close()

    def close(self) -> None:
        for part in (self._open_entry, self._archive):
            with suppress(OSError):  # the error that brought us here is the tensor to report
                part.close()


_METADATA = "__metadata__"
_MAX_HEADER_BYTES = 100_000_000  # the library's limit


class SafetensorsWriter(Writer):
    """A JSON header, then raw bytes. The format's own library wants all tensors in memory."""

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        super().__init__(output, tensors)
        # transformers 4 refuses a file that does not name a framework.
        self._header: dict[str, Any] = {_METADATA: {"format": "pt"}}
        offset = 0
        # Widest first, so that every tensor is aligned and can be mapped in place.
        for tensor in sorted(tensors, key=lambda tensor: -numpy_type(tensor.dtype).itemsize):
            if tensor.name == _METADATA:
                raise UserError(f"safetensors reserves the name {_METADATA}. Rename that tensor.")
            self._header[tensor.name] = {
                "dtype": SAFETENSORS_CODES[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": (offset, offset + tensor.nbytes),
            }
            offset += tensor.nbytes
        text = json.dumps(self._header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > _MAX_HEADER_BYTES:
            raise UserError("there are too many names for safetensors. Choose another format.")
        self._data_start = self._file.write(struct.pack("<Q", len(text)) + text)

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        return dtype if dtype in SAFETENSORS_CODES else None

    def begin(self, tensor: LazyTensor) -> None:
        start, _ = self._header[tensor.name]["data_offsets"]
        self._file.seek(self._data_start + start)

    def write(self, block: Array) -> None:
        self._file.write(raw_bytes(block))

    def end(self) -> None:
        pass

    def finish(self) -> None:
        pass


class TorchWriter(Writer):
    """A state dict as `torch.save` writes it, which `torch.load` opens with `weights_only`."""

    def __init__(self, output: OutputFile, tensors: Sequence[LazyTensor]) -> None:
        super().__init__(output, tensors)
        self._state = {
            tensor.name: values.Tensor.lazy(tensor.shape, numpy_type(tensor.dtype), tensor.whole)
            for tensor in tensors
        }
        self._archive = Archive(self._file, self._state)
        self._open_entry = ExitStack()

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        return None if dtype == STRING else dtype

    def begin(self, tensor: LazyTensor) -> None:
        entry = self._archive.open(self._state[tensor.name].storage)
        self._entry = self._open_entry.enter_context(entry)

    def write(self, block: Array) -> None:
        self._entry.write(raw_bytes(block))

    def end(self) -> None:
        self._open_entry.close()
        self._output.settle()

    def finish(self) -> None:
        self._archive.finish()

    def close(self) -> None:
        with suppress(OSError):  # the error that brought us here is the tensor to report
            self._open_entry.close()
        self._archive.close()
