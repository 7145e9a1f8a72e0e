"""The sorted table, after LevelDB's, that holds an index or a V1 checkpoint."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import cramjam

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import is_table, why_unrecognised
from tensormill.weights.readers.wire import Cursor, DamageError, extend_crc, masked

MAX_KEY_BYTES = 4096
MAX_EXPANDED_BLOCK_BYTES = 64_000_000
_FOOTER_BYTES, _TRAILER_BYTES = 48, 5
_PLAIN, _SNAPPY = 0, 1


@contextmanager
def open_table(path: Path, expected: str) -> Iterator["Table"]:
    """Damage found in the block is blamed on `path`."""
    with path.open("rb") as file:
        if not is_table(path):
            raise why_unrecognised(path, expected)
        try:
            yield Table(file)
        except DamageError as error:
            raise UserError(f"{path} is damaged: {error}. Copy or download it again.") from None


class Table:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._end = file.seek(0, os.SEEK_END) - _FOOTER_BYTES
        if self._end < 0:
            raise DamageError("it is too short")

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        previous = None
        for block in self.blocks():
            for key, value in _entries(block):
                if previous is not None and key <= previous:
                    raise DamageError("its keys are out of order")
                previous = key
                yield key, value

    def blocks(self) -> Iterator[bytes]:
        """Each is checked. They must follow one another, so none is read twice or left out."""
        self._file.seek(self._end)
        footer = Cursor(self._file.read(_FOOTER_BYTES))
        meta_offset = footer.varint()
        self._block(meta_offset, footer.varint())
        expected = 0
        for _, value in _entries(self._block(footer.varint(), footer.varint())):
            handle = Cursor(value)
            offset, size = handle.varint(), handle.varint()
            if offset != expected:
                raise DamageError("its blocks are out of order")
            expected = offset + size + _TRAILER_BYTES
            yield self._block(offset, size)
        if expected != meta_offset:
            raise DamageError("some of its blocks are not listed")

    def _block(self, offset: int, size: int) -> bytes:
        if offset + size + _TRAILER_BYTES > self._end:
            raise DamageError("a block lies past its end")
        self._file.seek(offset)
        stored, flag, crc = self._file.read(size), self._file.read(1), self._file.read(4)
        if masked(extend_crc(extend_crc(0, stored), flag)) != int.from_bytes(crc, "little"):
            raise DamageError(f"the block at byte {offset:,} fails its checksum")
        if flag[0] == _PLAIN:
            return stored
        if flag[0] != _SNAPPY or Cursor(stored).varint() > MAX_EXPANDED_BLOCK_BYTES:
            raise DamageError("a block is compressed in no known way, or is too large")
        try:
            return bytes(cramjam.snappy.decompress_raw(stored))
        except cramjam.DecompressionError:
            raise DamageError("a block does not decompress") from None


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    end = len(block) - 4 - 4 * int.from_bytes(block[-4:], "little")  # restart points follow
    if end < 0:
        raise DamageError("a block is too short")
    cursor, key = Cursor(block[:end]), b""
    while not cursor.at_end():
        shared, fresh, size = cursor.varint(), cursor.varint(), cursor.varint()
        if shared > len(key) or shared + fresh > MAX_KEY_BYTES:
            raise DamageError(f"a name is cut, or longer than {MAX_KEY_BYTES:,} bytes")
        key = key[:shared] + cursor.take(fresh)
        yield key, cursor.take(size)
