"""What TensorFlow's files are built from: varints, protobuf, checksums and sorted tables."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import cramjam
import google_crc32c

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import is_table, why_unrecognised
from tensormill.weights.tensor import STRING

Data = TypeVar("Data", bytes, memoryview)

_VARINT = 0
_FIXED64 = 1
_BYTES = 2
_FIXED32 = 5

# By TensorFlow's DataType. The repeats are its quantised types, which are plain integers on disk.
TYPE_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: STRING,
    8: "complex64",
    9: "int64",
    10: "bool",
    11: "int8",
    12: "uint8",
    13: "int32",
    14: "bfloat16",
    15: "int16",
    16: "uint16",
    17: "uint16",
    18: "complex128",
    19: "float16",
    20: "resource",
    21: "variant",
    22: "uint32",
    23: "uint64",
    24: "float8_e5m2",
    25: "float8_e4m3fn",
}


class WireError(Exception):
    """Bytes that break the format. Whoever knows the file words it for the user."""


def type_name(code: int) -> str:
    return TYPE_NAMES.get(code, f"DataType {code}")


def extend_crc(crc: int, data: bytes) -> int:
    return int(google_crc32c.extend(crc, data))


def masked(crc: int) -> int:
    """A CRC-32C as TensorFlow stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor(Generic[Data]):
    def __init__(self, data: Data) -> None:
        self._data: Data = data
        self.position = 0

    def at_end(self) -> bool:
        return self.position == len(self._data)

    def take(self, size: int) -> Data:
        if size > len(self._data) - self.position:
            raise WireError("a value runs past its end")
        self.position += size
        return self._data[self.position - size : self.position]

    def varint(self) -> int:
        value = 0
        for count, byte in enumerate(self._data[self.position : self.position + 10]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                self.position += count + 1
                return value
        raise WireError("a number has no end")


class Message:
    """One level of a protobuf message. An absent number is zero. No part is copied."""

    def __init__(self, data: bytes | memoryview) -> None:
        self._numbers: dict[int, list[int]] = {}
        self._parts: dict[int, list[memoryview]] = {}
        cursor = Cursor(memoryview(data))
        while not cursor.at_end():
            field, kind = divmod(cursor.varint(), 8)
            if kind == _BYTES:
                self._parts.setdefault(field, []).append(cursor.take(cursor.varint()))
            elif kind == _VARINT:
                self._numbers.setdefault(field, []).append(cursor.varint())
            elif kind in (_FIXED32, _FIXED64):
                fixed = cursor.take(4 if kind == _FIXED32 else 8)
                self._numbers.setdefault(field, []).append(int.from_bytes(fixed, "little"))
            else:
                raise WireError("a field is of no known kind")

    def number(self, field: int, absent: int = 0) -> int:
        return self._numbers.get(field, [absent])[-1]

    def varints(self, field: int) -> Iterator[int]:
        """A repeated field, packed or not."""
        yield from self._numbers.get(field, ())
        for cursor in map(Cursor, self.parts(field)):
            while not cursor.at_end():
                yield cursor.varint()

    def fixed(self, field: int, size: int) -> bytes:
        """The bytes of a repeated float or double, packed or not."""
        try:
            loose = [number.to_bytes(size, "little") for number in self._numbers.get(field, ())]
        except OverflowError:
            raise WireError("a number is too wide") from None
        return b"".join([*loose, *self.parts(field)])

    def parts(self, field: int) -> list[memoryview]:
        return self._parts.get(field, [])

    def text(self, field: int) -> str:
        try:
            return b"".join(self.parts(field)[-1:]).decode()
        except UnicodeDecodeError:
            raise WireError("a name is not UTF-8") from None

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self.parts(field))

    def message(self, field: int) -> "Message":
        parts = self.parts(field)
        return Message(parts[0] if len(parts) == 1 else b"".join(parts))


MAX_KEY_BYTES = 4096
MAX_EXPANDED_BLOCK_BYTES = 64_000_000
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: how it is compressed, and its checksum
_PLAIN = 0
_SNAPPY = 1


@contextmanager
def open_table(path: Path, expected: str) -> Iterator["SortedTable"]:
    """Damage found in the block is blamed on `path`."""
    with path.open("rb") as file:
        if not is_table(path):
            raise why_unrecognised(path, expected)
        try:
            yield SortedTable(file)
        except WireError as error:
            raise UserError(f"{path} is damaged: {error}. Copy or download it again.") from None


class SortedTable:
    """The sorted table, after LevelDB's, that holds an index or a V1 checkpoint."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._end = file.seek(0, os.SEEK_END) - _FOOTER_BYTES
        if self._end < 0:
            raise WireError("it is too short")

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        previous = None
        for block in self.blocks():
            for key, value in _entries(block):
                if previous is not None and key <= previous:
                    raise WireError("its keys are out of order")
                previous = key
                yield key, value

    def blocks(self) -> Iterator[bytes]:
        """Each is checked. They must follow one another, so none is read twice or left out."""
        self._file.seek(self._end)
        footer = Cursor(self._file.read(_FOOTER_BYTES))
        meta_offset, meta_size = footer.varint(), footer.varint()
        self._block(meta_offset, meta_size)  # only to compare its checksum
        index_offset, index_size = footer.varint(), footer.varint()
        expected = 0
        for _, value in _entries(self._block(index_offset, index_size)):
            handle = Cursor(value)
            offset, size = handle.varint(), handle.varint()
            if offset != expected:
                raise WireError("its blocks are out of order")
            expected = offset + size + _TRAILER_BYTES
            yield self._block(offset, size)
        if expected != meta_offset:
            raise WireError("some of its blocks are not listed")

    def _block(self, offset: int, size: int) -> bytes:
        if offset + size + _TRAILER_BYTES > self._end:
            raise WireError("a block lies past its end")
        self._file.seek(offset)
        stored = self._file.read(size)
        flag = self._file.read(1)
        crc = self._file.read(4)
        if masked(extend_crc(extend_crc(0, stored), flag)) != int.from_bytes(crc, "little"):
            raise WireError(f"the block at byte {offset:,} fails its checksum")
        if flag[0] == _PLAIN:
            return stored
        if flag[0] != _SNAPPY or Cursor(stored).varint() > MAX_EXPANDED_BLOCK_BYTES:
            raise WireError("a block is compressed in no known way, or is too large")
        try:
            return bytes(cramjam.snappy.decompress_raw(stored))
        except cramjam.DecompressionError:
            raise WireError("a block does not decompress") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")  # restart points follow
    if end < 0:
        raise WireError("a block is too short")
    cursor = Cursor(block[:end])
    key = b""
    while not cursor.at_end():
        shared = cursor.varint()  # bytes of the key before this one
        fresh = cursor.varint()
        size = cursor.varint()
        if shared > len(key) or shared + fresh > MAX_KEY_BYTES:
            raise WireError(f"a name is cut, or longer than {MAX_KEY_BYTES:,} bytes")
        key = key[:shared] + cursor.take(fresh)
        yield key, cursor.take(size)
