"""TensorFlow's current format, the tensor bundle, read with no TensorFlow."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from tensormill.core.errors import UserError
from tensormill.weights.checkpoint import INDEX, require_files, why_unrecognised
from tensormill.weights.readers.index import Index, Piece, Variable, read_index
from tensormill.weights.readers.shard import EntryReader
from tensormill.weights.tensor import BLOCK_BYTES, Array, Contents, Tensor, numpy_type


def read_bundle(prefix: Path) -> Contents:
    """Every file's presence and size is checked now, and a tensor's bytes as they are read."""
    index_path = Path(f"{prefix}{INDEX}")
    require_files(prefix, [index_path])
    index = read_index(index_path)
    shards = [Path(f"{prefix}.data-{n:05}-of-{index.shards:05}") for n in range(index.shards)]
    require_files(prefix, shards)
    _require_whole(index, index_path, shards)
    contents = Contents()
    for variable in index.variables:
        blocks = partial(_blocks, variable, shards, index_path)
        contents.add(Tensor(variable.name, variable.dtype, variable.shape, blocks))
    return contents


def _require_whole(index: Index, index_path: Path, shards: list[Path]) -> None:
    ends = [0] * len(shards)
    entries = (piece.entry for variable in index.variables for piece in variable.pieces)
    for entry in sorted(entries, key=lambda entry: (entry.offset, entry.length)):
        if entry.length and entry.offset < ends[entry.shard]:  # or a small file could fill a disk
            raise UserError(f"{index_path} is damaged: two tensors share bytes. Copy it again.")
        ends[entry.shard] = max(ends[entry.shard], entry.offset + entry.length)
    for shard, end in zip(shards, ends, strict=True):
        if (size := shard.stat().st_size) < end:
            if size < 1024 and b"git-lfs" in shard.read_bytes():
                raise why_unrecognised(shard, "a checkpoint's data")
            raise UserError(
                f"{shard} is cut short: it has {size:,} bytes, and its index needs {end:,}. "
                "Copy or download it again."
            )


def _blocks(variable: Variable, shards: list[Path], index_path: Path) -> Iterator[Array]:
    def reader(piece: Piece) -> EntryReader:
        return EntryReader(variable.name, piece.entry, shards[piece.entry.shard])

    size, kind = math.prod(variable.shape), numpy_type(variable.dtype)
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
    crossing: list[tuple[Piece, EntryReader]] = []
    rows = max(1, step // math.prod(variable.shape[1:]))
    for top in range(0, variable.shape[0], rows):
        band = np.empty((min(rows, variable.shape[0] - top), *variable.shape[1:]), kind)
        while waiting and waiting[0].start[0] < top + len(band):
            crossing.append((waiting[0], reader(waiting.popleft())))
        crossing = [one for one in crossing if one[0].start[0] + one[0].entry.shape[0] > top]
        if not _fill(band, top, crossing):
            raise UserError(
                f"{index_path} is damaged: the slices of {variable.name} overlap. Copy it again."
            )
        yield band.reshape(-1)


def _fill(band: Array, top: int, crossing: list[tuple[Piece, EntryReader]]) -> bool:
    """Whether every place got a value. The sizes add up, so an overlap leaves a gap somewhere."""
    filled = np.zeros(band.shape, bool)
    for piece, reader in crossing:
        starts = (piece.start[0] - top, *piece.start[1:])
        axes = zip(starts, piece.entry.shape, strict=True)
        place = tuple(slice(max(start, 0), start + length) for start, length in axes)
        band[place] = reader.read(band[place].size).reshape(band[place].shape)
        filled[place] = True
    return bool(filled.all())
