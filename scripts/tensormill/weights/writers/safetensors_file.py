"""safetensors: a JSON header, then raw bytes. Its own library wants all tensors in memory."""

import json
import struct
from collections.abc import Sequence
from typing import Any

from tensormill.core.errors import UserError
from tensormill.weights.tensor import Array, Tensor, numpy_type, raw_bytes
from tensormill.weights.writers.output_file import OutputFile
from tensormill.weights.writers.writer import Writer

_METADATA = "__metadata__"
_MOST_HEADER_BYTES = 100_000_000  # the library's limit
TYPE_CODES = {
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}


class SafetensorsWriter(Writer):
    def __init__(self, output: OutputFile, tensors: Sequence[Tensor]) -> None:
        super().__init__(output, tensors)
        # transformers 4 refuses a file that does not name a framework.
        self._header: dict[str, Any] = {_METADATA: {"format": "pt"}}
        offset = 0
        # Widest first, so that every tensor is aligned and can be mapped in place.
        for tensor in sorted(tensors, key=lambda tensor: -numpy_type(tensor.dtype).itemsize):
            if tensor.name == _METADATA:
                raise UserError(f"safetensors reserves the name {_METADATA}. Rename that tensor.")
            self._header[tensor.name] = {
                "dtype": TYPE_CODES[tensor.dtype],
                "shape": tensor.shape,
                "data_offsets": (offset, offset + tensor.nbytes),
            }
            offset += tensor.nbytes
        text = json.dumps(self._header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        if len(text) > _MOST_HEADER_BYTES:
            raise UserError("there are too many names for safetensors. Choose another format.")
        self._data_start = self._file.write(struct.pack("<Q", len(text)) + text)

    @staticmethod
    def stored_type(dtype: str) -> str | None:
        return dtype if dtype in TYPE_CODES else None

    def begin(self, tensor: Tensor) -> None:
        self._file.seek(self._data_start + self._header[tensor.name]["data_offsets"][0])

    def write(self, block: Array) -> None:
        self._file.write(raw_bytes(block))

    def end(self) -> None:
        pass

    def finish(self) -> None:
        pass
