"""Parquet files as Hugging Face's `datasets` writes them, and archives of other makers."""

import io
import json
import struct
import subprocess
import tempfile
import zlib
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from support.files import write_tree


def parquet(images, classes=None, **columns):
    """`images` are pairs of a path and bytes. `classes` has the names of each column of classes."""
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    cells = pa.array([{"bytes": data, "path": path} for path, data in images], kind)
    features = {"image": {"_type": "Image"}}
    features |= {key: {"names": one, "_type": "ClassLabel"} for key, one in (classes or {}).items()}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"image": cells, **columns}, metadata=metadata), data := io.BytesIO())
    return data.getvalue()


def packed(files, name, *command):
    """Runs 7z or zip, and returns all that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        content, out = write_tree(Path(folder, "in"), files), Path(folder, "out")
        out.mkdir()
        subprocess.run([*command, out / name, "."], cwd=content, check=True, capture_output=True)
        return {path.name: path.read_bytes() for path in out.iterdir()}


def stored_rar(files, flags=0):
    """A RAR 4 archive with no compression, as no free program writes one."""

    def block(kind, block_flags, body):
        rest = struct.pack("<BHH", kind, block_flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(rest) & 0xFFFF) + rest

    data = b"Rar!\x1a\x07\x00" + block(0x73, 0, bytes(6))
    for name, content in files.items():
        sizes = struct.pack("<2LB2L", len(content), len(content), 3, zlib.crc32(content), 33 << 16)
        about = struct.pack("<2BHL", 20, 0x30, len(name), 0o100644)
        data += block(0x74, 0x8000 | flags, sizes + about + name.encode()) + content
    return data + block(0x7B, 0x4000, b"")
