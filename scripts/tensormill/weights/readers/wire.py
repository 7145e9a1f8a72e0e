"""Varints, protobuf's wire format and TensorFlow's checksum: what its files are built from."""

from collections.abc import Iterator

import google_crc32c

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


class DamageError(Exception):
    """Bytes that break the format. Whoever knows the file words it for the user."""


def extend_crc(crc: int, data: bytes) -> int:
    return int(google_crc32c.extend(crc, data))


def masked(crc: int) -> int:
    """A CRC-32C as TensorFlow stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.place = 0

    def at_end(self) -> bool:
        return self.place == len(self._data)

    def take(self, size: int) -> bytes:
        if size > len(self._data) - self.place:
            raise DamageError("a value runs past its end")
        self.place += size
        return self._data[self.place - size : self.place]

    def varint(self) -> int:
        value = 0
        for count, byte in enumerate(self._data[self.place : self.place + 10]):
            value |= (byte & 0x7F) << 7 * count
            if byte < 0x80:
                self.place += count + 1
                return value
        raise DamageError("a number has no end")


class Message:
    """One level of a protobuf message. An absent number is zero."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._parts: dict[int, list[bytes]] = {}
        cursor = Cursor(data)
        while not cursor.at_end():
            field, kind = divmod(cursor.varint(), 8)
            if kind == _BYTES:
                self._parts.setdefault(field, []).append(cursor.take(cursor.varint()))
            elif kind == _VARINT:
                self._numbers[field] = cursor.varint()
            elif kind in (_FIXED32, _FIXED64):
                size = 4 if kind == _FIXED32 else 8
                self._numbers[field] = int.from_bytes(cursor.take(size), "little")
            else:
                raise DamageError("a field is of no known kind")

    def number(self, field: int, absent: int = 0) -> int:
        return self._numbers.get(field, absent)

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self._parts.get(field, ()))

    def message(self, field: int) -> "Message":
        return Message(b"".join(self._parts.get(field, ())))
