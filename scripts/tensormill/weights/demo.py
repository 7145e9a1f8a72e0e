"""The demo checkpoint: a BERT of random weights, in TensorFlow's format, with no TensorFlow."""

import struct
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from tensormill.weights.checkpoint import INDEX, TABLE_MAGIC
from tensormill.weights.readers.wire import TYPE_NAMES, extend_crc, masked
from tensormill.weights.tensor import Array

PREFIX = "model.ckpt-1000"


def make_demo_zip(path: Path) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path, "w") as archive:
        write_bundle(Path(folder, PREFIX), random_bert(layers=2, hidden=32, words=100))
        for file in sorted(Path(folder).iterdir()):
            archive.writestr(zipfile.ZipInfo(f"bert/{file.name}"), file.read_bytes())
        state = f'model_checkpoint_path: "/tmp/pretraining/{PREFIX}"\n'
        archive.writestr(zipfile.ZipInfo("bert/checkpoint"), state)


def random_bert(layers: int, hidden: int, words: int) -> Iterator[tuple[str, Array]]:
    rng = np.random.default_rng(0)
    for name, shape in _shapes(layers, hidden, words).items():
        yield name, rng.standard_normal(shape, np.float32) * 0.02
        yield f"{name}/adam_m", rng.standard_normal(shape, np.float32) * 1e-4
        yield f"{name}/adam_v", rng.standard_normal(shape, np.float32) ** 2 * 1e-8
    yield "global_step", np.array(1000, np.int64)


def _shapes(layers: int, hidden: int, words: int) -> dict[str, tuple[int, ...]]:
    square = (hidden, hidden)
    kernels = {"bert/pooler/dense": square, "cls/predictions/transform/dense": square}
    norms = ["bert/embeddings", "cls/predictions/transform"]
    for layer in (f"bert/encoder/layer_{number}" for number in range(layers)):
        for name in ("self/query", "self/key", "self/value", "output/dense"):
            kernels[f"{layer}/attention/{name}"] = square
        kernels[f"{layer}/intermediate/dense"] = (hidden, 4 * hidden)
        kernels[f"{layer}/output/dense"] = (4 * hidden, hidden)
        norms += [f"{layer}/attention/output", f"{layer}/output"]
    return {
        "bert/embeddings/word_embeddings": (words, hidden),
        "bert/embeddings/position_embeddings": (512, hidden),
        "bert/embeddings/token_type_embeddings": (2, hidden),
        **{f"{scope}/kernel": shape for scope, shape in kernels.items()},
        **{f"{scope}/bias": shape[1:] for scope, shape in kernels.items()},
        **{f"{scope}/LayerNorm/{leaf}": (hidden,) for scope in norms for leaf in ("gamma", "beta")},
        "cls/predictions/output_bias": (words,),
        "cls/seq_relationship/output_weights": (2, hidden),
        "cls/seq_relationship/output_bias": (2,),
    }


_TYPE_CODES = {name: code for code, name in reversed(TYPE_NAMES.items())}


def write_bundle(prefix: Path, arrays: Iterable[tuple[str, Array]]) -> None:
    """Numbers only, in one shard. readers/bundle.py names the fields."""
    rows = {b"": number(1, 1) + part(3, number(1, 1))}  # the header: one shard, version 1
    with Path(f"{prefix}.data-00000-of-00001").open("wb") as shard:
        for name, array in arrays:
            data = array.tobytes()
            rows[name.encode()] = (
                number(1, _TYPE_CODES[array.dtype.name])
                + part(2, b"".join(part(2, number(1, size)) for size in array.shape))
                + number(4, shard.tell())
                + number(5, len(data))
                + struct.pack("<BI", 6 << 3 | 5, masked(extend_crc(0, data)))  # field 6, fixed32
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
    """A protobuf field that holds a whole number."""
    return _varint(field << 3) + _varint(value)


def part(field: int, data: bytes) -> bytes:
    """A protobuf field that holds bytes, or another message."""
    return _varint(field << 3 | 2) + _varint(len(data)) + data


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
