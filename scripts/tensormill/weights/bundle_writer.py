"""Writing a plain TensorFlow checkpoint with no TensorFlow, for the demo."""

import struct
from collections.abc import Iterable, Mapping
from pathlib import Path

from tensormill.weights.checkpoint import INDEX, TABLE_MAGIC
from tensormill.weights.readers.index import TYPE_NAMES
from tensormill.weights.readers.wire import extend_crc, masked
from tensormill.weights.tensor import Array

_TYPE_CODES = {name: code for code, name in reversed(TYPE_NAMES.items())}


def write_bundle(prefix: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """Numbers only, in one shard."""
    rows = {b"": number(1, 1) + part(3, number(1, 1))}
    with Path(f"{prefix}.data-00000-of-00001").open("wb") as shard:
        for name, array in arrays:
            data = array.tobytes()
            rows[name.encode()] = (
                number(1, _TYPE_CODES[array.dtype.name])
                + part(2, b"".join(part(2, number(1, size)) for size in array.shape))
                + number(4, shard.tell())
                + number(5, len(data))
                + struct.pack("<BI", 6 << 3 | 5, masked(extend_crc(0, data)))
            )
            shard.write(data)
    Path(f"{prefix}{INDEX}").write_bytes(table_bytes(rows))


def table_bytes(rows: Mapping[bytes, bytes]) -> bytes:
    table = bytearray()

    def add_block(entries: Mapping[bytes, bytes]) -> bytes:
        block = b"".join(
            b"\0" + _varint(len(key)) + _varint(len(value)) + key + value
            for key, value in sorted(entries.items())
        )
        block += struct.pack("<II", 0, 1)  # one restart point, at the start
        handle = _varint(len(table)) + _varint(len(block))
        table.extend(block + b"\0" + struct.pack("<I", masked(extend_crc(0, block + b"\0"))))
        return handle

    data = add_block(rows)
    footer = add_block({}) + add_block({max(rows): data})
    return bytes(table) + footer.ljust(40, b"\0") + TABLE_MAGIC


def number(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def part(field: int, data: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
