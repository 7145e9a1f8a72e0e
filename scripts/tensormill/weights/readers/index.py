"""A bundle's `.index`: where each tensor's bytes are, and their checksum."""

import math
from dataclasses import dataclass
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.weights.readers.table import open_table
from tensormill.weights.readers.wire import DamageError, Message
from tensormill.weights.tensor import DTYPES, MAX_RANK, STRING, numpy_type

MAX_INDEX_BYTES = 64_000_000  # stored, and again with its keys and blocks expanded
MAX_ENTRIES = 500_000
_MOST_ENTRY_BYTES = 2_000_000  # a tensor in some 100,000 slices
_MOST_SHARDS = 99_999
_FORMAT_VERSION = 1
_WHOLE_AXIS = -1

# By TensorFlow's DataType. The repeats are its quantised types, which are plain integers on disk.
TYPE_NAMES = dict(
    enumerate(
        (
            *("float32", "float64", "int32", "uint8", "int16", "int8", STRING, "complex64"),
            *("int64", "bool", "int8", "uint8", "int32", "bfloat16", "int16", "uint16", "uint16"),
            *("complex128", "float16", "resource", "variant", "uint32", "uint64", "float8_e5m2"),
            "float8_e4m3fn",
        ),
        start=1,
    )
)

Extents = tuple[tuple[int, int], ...]  # a start and a length for each axis


@dataclass(frozen=True, slots=True)
class Entry:
    dtype: str
    shape: tuple[int, ...]
    shard: int
    offset: int
    length: int
    crc: int
    slices: tuple[Extents, ...]


@dataclass(frozen=True)
class Piece:
    start: tuple[int, ...]
    entry: Entry


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...]
    pieces: tuple[Piece, ...]  # one, unless it was saved in slices


@dataclass(frozen=True)
class Index:
    shards: int
    variables: list[Variable]


def read_index(path: Path) -> Index:
    too_large = UserError(
        f"{path} is past the {byte_size(MAX_INDEX_BYTES)} or {MAX_ENTRIES:,} entries that an index "
        "may have. Check that it is the right file."
    )
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise too_large
    with open_table(path, "a checkpoint's index") as table:
        rows, expanded = {}, 0
        for key, value in table.entries():
            rows[key] = value
            expanded += len(key) + len(value)
            if expanded > MAX_INDEX_BYTES or len(rows) > MAX_ENTRIES:
                raise too_large
            if len(value) > _MOST_ENTRY_BYTES:
                raise DamageError("an entry is impossibly long")
        shards = _shard_count(Message(rows.pop(b"", b"")), path)
        entries = {key: _entry(Message(value), shards) for key, value in rows.items()}
        names = [key for key in entries if not key.startswith(b"\0")]
        variables = [_variable(name, entries) for name in names]
        if entries:
            raise DamageError("it holds slices of no tensor")
        return Index(shards, variables)


def _shard_count(header: Message, path: Path) -> int:
    if not 0 < header.number(1) <= _MOST_SHARDS:
        raise DamageError("it has no header")
    if header.number(2) or header.message(3).number(2) > _FORMAT_VERSION:
        raise UserError(f"{path} is big-endian, or of a newer format. Set `reader: tensorflow`.")
    return header.number(1)


def _entry(message: Message, shards: int) -> Entry:
    entry = Entry(
        dtype=TYPE_NAMES.get(message.number(1), f"DataType {message.number(1)}"),
        shape=tuple(axis.number(1) for axis in message.message(2).messages(2)),
        shard=message.number(3),
        offset=message.number(4),
        length=message.number(5),
        crc=message.number(6),
        slices=tuple(
            tuple((axis.number(1), axis.number(2, _WHOLE_AXIS)) for axis in one.messages(1))
            for one in message.messages(7)
        ),
    )
    if len(entry.shape) > MAX_RANK or math.prod(filter(None, entry.shape)) >= 1 << 56:
        raise DamageError("a shape is impossibly large")
    if entry.shard >= shards:
        raise DamageError("a tensor lies in a shard that the header does not count")
    if entry.dtype in DTYPES and not entry.slices:
        count = math.prod(entry.shape)
        is_text = entry.dtype == STRING
        if (
            count > entry.length
            if is_text
            else count * numpy_type(entry.dtype).itemsize != entry.length
        ):
            raise DamageError("a tensor's length does not fit its shape")
    return entry


def _variable(key: bytes, entries: dict[bytes, Entry]) -> Variable:
    """Takes its own entries out of `entries`, so that none serves twice."""
    try:
        name = key.decode()
    except UnicodeDecodeError:
        raise DamageError("a name is not UTF-8") from None
    whole = entries.pop(key)
    if not whole.slices:
        return Variable(name, whole.dtype, whole.shape, (Piece((0,) * len(whole.shape), whole),))
    pieces = []
    for extents in whole.slices:
        fits = len(extents) == len(whole.shape)
        entry = entries.pop(slice_key(key, extents), None) if fits else None
        if entry is None or entry.slices or entry.dtype != whole.dtype:
            raise DamageError(f"a slice of {name} is missing")
        axes = list(zip(extents, whole.shape, strict=True))
        shape = tuple(size if length == _WHOLE_AXIS else length for (_, length), size in axes)
        if entry.shape != shape or any(
            start + length > size for ((start, _), size), length in zip(axes, shape, strict=True)
        ):
            raise DamageError(f"a slice of {name} does not fit in it")
        pieces.append(Piece(tuple(start for start, _ in extents), entry))
    if sum(math.prod(piece.entry.shape) for piece in pieces) != math.prod(whole.shape):
        raise DamageError(f"the slices of {name} do not add up to it")
    return Variable(name, whole.dtype, whole.shape, tuple(pieces))


def slice_key(name: bytes, extents: Extents) -> bytes:
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + name.replace(b"\0", b"\0\xff") + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """A signed number in bytes that sort as the numbers do: its top bits tell its length."""
    size = max(number, ~number).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << 7 * size
    return ((number % (1 << 8 * size)) ^ top_bits).to_bytes(size, "big")
