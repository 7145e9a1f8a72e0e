"""Reading one entry's values from a `.data-*` file, and checking them."""

import math
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.weights.readers.index import Entry
from tensormill.weights.readers.wire import Cursor, DamageError, extend_crc, masked
from tensormill.weights.tensor import STRING, Array, numpy_type


class EntryReader:
    """Gives values in order, and compares the checksum before giving the last ones."""

    def __init__(self, name: str, entry: Entry, shard: Path) -> None:
        self._name = name
        self._entry = entry
        self._shard = shard
        self._done = 0  # values
        self._crc = 0
        self._strings: Array | None = None

    def read(self, count: int) -> Array:
        start, self._done = self._done, self._done + count
        try:
            if self._entry.dtype != STRING:
                return self._numbers(start, count)
            if self._strings is None:
                self._strings = self._all_strings()
            return self._strings[start : self._done]
        except DamageError:
            raise UserError(
                f"{self._shard} is damaged: the tensor {self._name} fails its checksum. "
                "Copy or download the checkpoint again."
            ) from None

    def _numbers(self, start: int, count: int) -> Array:
        kind = numpy_type(self._entry.dtype)
        data = self._bytes(start * kind.itemsize, count * kind.itemsize)
        self._crc = extend_crc(self._crc, data)
        if self._done * kind.itemsize == self._entry.length:
            self._compare(self._entry.crc)
        return np.frombuffer(data, kind)

    def _all_strings(self) -> Array:
        """Stored as lengths, their checksum, then the text. Checksums take lengths as uint32."""
        data = self._bytes(0, self._entry.length)
        cursor = Cursor(data)
        lengths = [cursor.varint() for _ in range(math.prod(self._entry.shape))]
        if cursor.place + 4 + sum(lengths) != len(data):
            raise DamageError
        widened = (size.to_bytes(8 if size >> 32 else 4, "little") for size in lengths)
        self._crc = extend_crc(0, b"".join(widened))
        rest = data[cursor.place :]
        self._compare(int.from_bytes(cursor.take(4), "little"))
        self._crc = extend_crc(self._crc, rest)
        self._compare(self._entry.crc)
        return np.array([cursor.take(size) for size in lengths], object)

    def _bytes(self, start: int, size: int) -> bytes:
        # Opened for each read: a tensor may have more slices than a process may have open files.
        with self._shard.open("rb") as file:
            file.seek(self._entry.offset + start)
            data = file.read(size)
        if len(data) != size:
            raise UserError(f"{self._shard} shrank while it was read. Run again once it is whole.")
        return data

    def _compare(self, stored: int) -> None:
        if masked(self._crc) != stored:
            raise DamageError
