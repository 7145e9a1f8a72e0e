"""TensorFlow's current format, the tensor bundle, read with no TensorFlow.

Its `.index` says where each tensor's bytes are in the `.data-*` shards, and holds their checksum.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.weights.checkpoint import INDEX, require_files, why_unrecognised
from tensormill.weights.readers.wire import (
    Cursor,
    Message,
    WireError,
    extend_crc,
    masked,
    open_table,
    type_name,
)
from tensormill.weights.tensor import (
    BLOCK_BYTES,
    DTYPES,
    MAX_RANK,
    STRING,
    Array,
    CheckpointContents,
    LazyTensor,
    numpy_type,
)

MAX_INDEX_BYTES = 64_000_000  # stored, and again with its keys and blocks expanded
MAX_ENTRIES = 500_000
_MAX_ENTRY_BYTES = 2_000_000  # a tensor in some 100,000 slices
_MAX_SHARDS = 99_999
_FORMAT_VERSION = 1
_WHOLE_AXIS = -1

Extents = tuple[tuple[int, int], ...]  # a start and a length for each axis


@dataclass(frozen=True, slots=True)
class BundleEntry:
    dtype: str
    shape: tuple[int, ...]
    shard: int
    offset: int
    length: int
    crc: int
    slices: tuple[Extents, ...]


@dataclass(frozen=True)
class Slice:
    start: tuple[int, ...]
    entry: BundleEntry

    @property
    def end_row(self) -> int:
        return self.start[0] + self.entry.shape[0]


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: tuple[int, ...]
    pieces: tuple[Slice, ...]  # one, unless it was saved in slices


@dataclass(frozen=True)
class BundleIndex:
    shards: int
    variables: list[Variable]


def read_index(path: Path) -> BundleIndex:
    too_large = UserError(
        f"{path} is past the {byte_size(MAX_INDEX_BYTES)} or {MAX_ENTRIES:,} entries that an index "
        "may have. Check that it is the right file."
    )
    if path.stat().st_size > MAX_INDEX_BYTES:
        raise too_large
    with open_table(path, "a checkpoint's index") as table:
        rows = {}
        expanded = 0
        for key, value in table.entries():
            rows[key] = value
            expanded += len(key) + len(value)
            if expanded > MAX_INDEX_BYTES or len(rows) > MAX_ENTRIES:
                raise too_large
            if len(value) > _MAX_ENTRY_BYTES:
                raise WireError("an entry is impossibly long")
        shards = _shard_count(Message(rows.pop(b"", b"")), path)
        entries = {key: _entry(Message(value), shards) for key, value in rows.items()}
        names = [key for key in entries if not key.startswith(b"\0")]
        variables = [_variable(name, entries) for name in names]
        if entries:
            raise WireError("it holds slices of no tensor")
        return BundleIndex(shards, variables)


def _shard_count(header: Message, path: Path) -> int:
    shards = header.number(1)
    if not 0 < shards <= _MAX_SHARDS:
        raise WireError("it has no header")
    is_big_endian = header.number(2)
    min_consumer_version = header.message(3).number(2)
    if is_big_endian or min_consumer_version > _FORMAT_VERSION:
        raise UserError(f"{path} is big-endian, or of a newer format. Set `reader: tensorflow`.")
    return shards


def _entry(message: Message, shards: int) -> BundleEntry:
    entry = BundleEntry(
        dtype=type_name(message.number(1)),
        shape=tuple(axis.number(1) for axis in message.message(2).messages(2)),
        shard=message.number(3),
        offset=message.number(4),
        length=message.number(5),
        crc=message.number(6),
        slices=tuple(map(_extents, message.messages(7))),
    )
    if len(entry.shape) > MAX_RANK or math.prod(filter(None, entry.shape)) >= 1 << 56:
        raise WireError("a shape is impossibly large")
    if entry.shard >= shards:
        raise WireError("a tensor lies in a shard that the header does not count")
    if entry.dtype in DTYPES and not entry.slices:
        count = math.prod(entry.shape)
        if entry.dtype == STRING:
            fits = count <= entry.length  # each string's length takes at least a byte
        else:
            fits = count * numpy_type(entry.dtype).itemsize == entry.length
        if not fits:
            raise WireError("a tensor's length does not fit its shape")
    return entry


def _extents(tensor_slice: Message) -> Extents:
    return tuple((axis.number(1), axis.number(2, _WHOLE_AXIS)) for axis in tensor_slice.messages(1))


def _variable(key: bytes, entries: dict[bytes, BundleEntry]) -> Variable:
    """Takes its own entries out of `entries`, so that none serves twice."""
    try:
        name = key.decode()
    except UnicodeDecodeError:
        raise WireError("a name is not UTF-8") from None
    whole = entries.pop(key)
    if not whole.slices:
        return Variable(name, whole.dtype, whole.shape, (Slice((0,) * len(whole.shape), whole),))
    pieces = []
    for extents in whole.slices:
        fits = len(extents) == len(whole.shape)
        entry = entries.pop(slice_key(key, extents), None) if fits else None
        if entry is None or entry.slices or entry.dtype != whole.dtype:
            raise WireError(f"a slice of {name} is missing")
        if not _fits(entry.shape, extents, whole.shape):
            raise WireError(f"a slice of {name} does not fit in it")
        pieces.append(Slice(tuple(start for start, _ in extents), entry))
    if sum(math.prod(piece.entry.shape) for piece in pieces) != math.prod(whole.shape):
        raise WireError(f"the slices of {name} do not add up to it")
    return Variable(name, whole.dtype, whole.shape, tuple(pieces))


def _fits(shape: tuple[int, ...], extents: Extents, whole_shape: tuple[int, ...]) -> bool:
    """Whether a slice has the shape that its extents say, and lies inside its tensor."""
    if len(shape) != len(extents):
        return False
    for side, (start, length), whole_side in zip(shape, extents, whole_shape, strict=True):
        expected = whole_side if length == _WHOLE_AXIS else length
        if side != expected or start + side > whole_side:
            return False
    return True


def slice_key(name: bytes, extents: Extents) -> bytes:
    """The key of a slice's own entry in the index."""
    rank = bytes([1, len(extents)]) if extents else b"\0"
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\0" + name.replace(b"\0", b"\0\xff") + b"\0\1" + rank + numbers


def _ordered(number: int) -> bytes:
    """A signed number in bytes that sort as the numbers do: its top bits tell its length."""
    size = max(number, ~number).bit_length() // 7 + 1
    top_bits = ((1 << size) - 1) << 7 * size
    return ((number % (1 << 8 * size)) ^ top_bits).to_bytes(size, "big")


class EntryReader:
    """Gives values in order, and compares the checksum before giving the last ones."""

    def __init__(self, name: str, entry: BundleEntry, shard: Path) -> None:
        self._name = name
        self._entry = entry
        self._shard = shard
        self._done = 0  # values
        self._crc = 0
        self._strings: Array | None = None

    def read(self, count: int) -> Array:
        start = self._done
        self._done += count
        try:
            if self._entry.dtype != STRING:
                return self._numbers(start, count)
            if self._strings is None:
                self._strings = self._all_strings()
            return self._strings[start : self._done]
        except WireError:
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
        if cursor.position + 4 + sum(lengths) != len(data):
            raise WireError
        widened = (size.to_bytes(8 if size >> 32 else 4, "little") for size in lengths)
        self._crc = extend_crc(0, b"".join(widened))
        rest = data[cursor.position :]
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
            raise WireError


def read_bundle(prefix: Path) -> CheckpointContents:
    """Every file's presence and size is checked now, and a tensor's bytes as they are read."""
    index_path = Path(f"{prefix}{INDEX}")
    require_files(prefix, [index_path])
    index = read_index(index_path)
    shards = [Path(f"{prefix}.data-{n:05}-of-{index.shards:05}") for n in range(index.shards)]
    require_files(prefix, shards)
    _require_whole(index, index_path, shards)
    contents = CheckpointContents()
    for variable in index.variables:
        blocks = partial(_blocks, variable, shards, index_path)
        contents.add(LazyTensor(variable.name, variable.dtype, variable.shape, blocks))
    return contents


def _require_whole(index: BundleIndex, index_path: Path, shards: list[Path]) -> None:
    ends = [0] * len(shards)
    entries = (piece.entry for variable in index.variables for piece in variable.pieces)
    for entry in sorted(entries, key=lambda entry: (entry.offset, entry.length)):
        if entry.length and entry.offset < ends[entry.shard]:  # or a small file could fill a disk
            raise UserError(f"{index_path} is damaged: two tensors share bytes. Copy it again.")
        ends[entry.shard] = max(ends[entry.shard], entry.offset + entry.length)
    for shard, end in zip(shards, ends, strict=True):
        size = shard.stat().st_size
        if size < end:
            if size < 1024 and b"git-lfs" in shard.read_bytes():
                raise why_unrecognised(shard, "a checkpoint's data")
            raise UserError(
                f"{shard} is cut short: it has {size:,} bytes, and its index needs {end:,}. "
                "Copy or download it again."
            )


def _blocks(variable: Variable, shards: list[Path], index_path: Path) -> Iterator[Array]:
    def reader(piece: Slice) -> EntryReader:
        return EntryReader(variable.name, piece.entry, shards[piece.entry.shard])

    size = math.prod(variable.shape)
    kind = numpy_type(variable.dtype)
    step = BLOCK_BYTES // kind.itemsize
    pieces = sorted(
        (piece for piece in variable.pieces if math.prod(piece.entry.shape)),
        key=lambda piece: piece.start,
    )
    if len(pieces) <= 1:
        only = reader(pieces[0] if pieces else variable.pieces[0])
        yield from (only.read(min(step, size - start)) for start in range(0, size, step))
        return

    # A band of rows is one run of bytes in every slice that crosses it, however they are cut.
    waiting = deque(pieces)
    crossing: list[tuple[Slice, EntryReader]] = []
    rows = max(1, step // math.prod(variable.shape[1:]))
    for top in range(0, variable.shape[0], rows):
        band = np.empty((min(rows, variable.shape[0] - top), *variable.shape[1:]), kind)
        while waiting and waiting[0].start[0] < top + len(band):
            piece = waiting.popleft()
            crossing.append((piece, reader(piece)))
        crossing = [(piece, values) for piece, values in crossing if piece.end_row > top]
        if not _fill(band, top, crossing):
            raise UserError(
                f"{index_path} is damaged: the slices of {variable.name} overlap. Copy it again."
            )
        yield band.reshape(-1)


def _fill(band: Array, top: int, crossing: list[tuple[Slice, EntryReader]]) -> bool:
    """Whether every element got a value. The sizes add up, so an overlap leaves a gap somewhere."""
    filled = np.zeros(band.shape, bool)
    for piece, reader in crossing:
        starts = (piece.start[0] - top, *piece.start[1:])
        axes = zip(starts, piece.entry.shape, strict=True)
        region = tuple(slice(max(start, 0), start + length) for start, length in axes)
        band[region] = reader.read(band[region].size).reshape(band[region].shape)
        filled[region] = True
    return bool(filled.all())
