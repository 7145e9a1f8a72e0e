"""Streams that decompress a bounded amount at a time."""

import bz2
import gzip
import io
import lzma
import sys
import zlib
from collections.abc import Callable
from typing import IO, Any

import inflate64

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECOMPRESSION_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, gzip.BadGzipFile)
# Deflate64 can grow data 29,000-fold, and inflate64 takes no limit on its output.
_DEFLATE64_STEP = 2048


class _Deflate64(io.RawIOBase):
    def __init__(self, compressed: IO[bytes]) -> None:
        self._compressed = compressed
        self._inflater = inflate64.Inflater()
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (chunk := self._compressed.read(_DEFLATE64_STEP)):
            try:
                self._ready = memoryview(self._inflater.inflate(chunk))
            except ValueError as error:
                raise zlib.error(error) from error
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def _zstd(compressed: IO[bytes]) -> Any:
    # The default window refuses what `zstd --long=31` writes.
    return zstd.ZstdFile(compressed, options={zstd.DecompressionParameter.window_log_max: 31})


DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": _zstd,
    "deflate64": lambda compressed: io.BufferedReader(_Deflate64(compressed)),
}
