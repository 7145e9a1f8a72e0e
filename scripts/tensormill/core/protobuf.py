"""Reading protobuf messages by their field numbers, with no schema and no package."""

from collections.abc import Iterator
from typing import Generic, TypeVar

Data = TypeVar("Data", bytes, memoryview)

_VARINT = 0
_FIXED64 = 1
_BYTES = 2
_FIXED32 = 5


class WireError(Exception):
    """Bytes that break the format. Whoever knows the file words it for the user."""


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
