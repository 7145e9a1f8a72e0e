"""Data files that look like archives, and must be staged as they are."""

import gzip
import re
import zlib
from pathlib import Path

from tensormill.sources.sniff import Kind, is_archive_name

# The first entry of what torch.save and numpy.savez write.
_FIRST_ENTRY = re.compile(rb"[^/]+/data\.pkl|[^/]+\.npy")
_IDX_START = re.compile(rb"\0\0\x08[\x01-\x04]")  # MNIST's unsigned bytes


def is_data_file(path: Path, head: bytes, kind: Kind | None) -> bool:
    if kind == "zip" and not is_archive_name(path.name.removesuffix(".pth.tar")):
        name_length = int.from_bytes(head[26:28], "little")
        return _FIRST_ENTRY.fullmatch(head[30 : 30 + name_length]) is not None
    if kind == "gzip":
        try:
            with gzip.open(path) as file:
                return _IDX_START.match(file.read(4)) is not None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            return False  # unpacking says what is wrong
    return False
