"""Reading zip and tar archives, and decompressing a bounded amount at a time."""

import bz2
import copy
import gzip
import io
import lzma
import os
import stat
import struct
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import inflate64

from tensormill.sources.entries import (
    ArchiveError,
    ByteSpan,
    DamageError,
    Entry,
    PasswordError,
    TruncationError,
)
from tensormill.sources.sniff import Kind

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DECOMPRESSION_ERRORS = (zlib.error, lzma.LZMAError, zstd.ZstdError, gzip.BadGzipFile)
# Deflate64 can grow data 29,000-fold, and inflate64 takes no limit on its output.
_DEFLATE64_STEP = 2048
_LONGEST_HEADER = 1 << 20
_LONG_HEADERS = (b"x", b"X", b"g", b"L", b"K")  # tarfile reads these into memory
_STREAM_BUFFER = 1 << 16
_ENCRYPTED = 0x1
_UTF8_NAME = 0x800
_UNICODE_PATH_FIELD = 0x7075
_END_RECORD = b"PK\x05\x06"
_END_RECORD_BYTES = 22
_ZIP64_END_RECORD = b"PK\x06\x06"
_ZIP64_END_BYTES = 76  # that record and its locator, which lie just before the end record
_END_SEARCH_BYTES = 66_000  # the end records and the longest comment
_LONGEST_LINK = 4096
_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends in the lengths of the name and the extra fields

_ZIPFILE_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA}
# zipfile lacks two of these, and expands bzip2 with no bound on memory.
_OWN_METHODS = {9: "deflate64", zipfile.ZIP_BZIP2: "bzip2", 93: "zstd"}


class _Deflate64(io.RawIOBase):
    def __init__(self, compressed: IO[bytes]) -> None:
        self._compressed = compressed
        self._inflater = inflate64.Inflater()
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            chunk = self._compressed.read(_DEFLATE64_STEP)
            if not chunk:
                break
            try:
                self._ready = memoryview(self._inflater.inflate(chunk))
            except ValueError as error:
                raise zlib.error(error) from error
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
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


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a cut or garbled header for the end of the archive; this refuses it."""

    @classmethod
    def fromtarfile(cls, tarfile_: Any) -> Any:
        try:
            header = super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:
            ended = getattr(tarfile_, "after_end_mark", False)
            match type(error).__name__:  # these subclasses are not public
                case "EOFHeaderError":
                    tarfile_.after_end_mark = True
                    raise
                case "EmptyHeaderError" | "TruncatedHeaderError" if ended:
                    raise
                case "EmptyHeaderError" | "TruncatedHeaderError":
                    raise TruncationError from None
            if tarfile_.offset == 0:
                raise ArchiveError(
                    "is compressed but holds no tar archive. Unpack it and name what comes out."
                ) from None
            raise DamageError(f"no valid tar header at byte {tarfile_.offset:,}") from None
        tarfile_.after_end_mark = False
        return header

    def _proc_member(self, tarfile_: Any) -> Any:
        if self.size < 0 or (self.type in _LONG_HEADERS and self.size > _LONGEST_HEADER):
            raise DamageError(f"a tar header claims {self.size:,} bytes")
        return super()._proc_member(tarfile_)  # type: ignore[misc]


def tar_entries(
    file: IO[bytes], kind: Kind, start: int | None = None, may_seek: bool = False
) -> Iterator[Entry]:
    """`start` is the offset of `file` in the outermost archive, if it lies there as it is."""
    stream = file if kind == "tar" else DECOMPRESSORS[kind](file)
    # ignore_zeros reads on to the very end: past it lie the checksum, or a second, joined tar.
    with tarfile.open(
        fileobj=stream,
        mode="r:" if may_seek and kind == "tar" else "r|",
        bufsize=_STREAM_BUFFER,
        tarinfo=_StrictHeader,
        ignore_zeros=True,
    ) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # or all stay in memory
            name = os.fsencode(member.name)
            if member.isdir():
                yield Entry(name, "folder")
            elif member.issym() or member.islnk():
                target = os.fsencode(member.linkname)
                yield Entry(name, "symlink" if member.issym() else "hardlink", target=target)
            elif member.isreg():
                size = member.size
                span = None
                if start is not None and kind == "tar" and not member.issparse():
                    span = ByteSpan(start + member.offset_data, size, size)
                yield Entry(name, "file", size, tar.extractfile(member), span=span)
            else:
                yield Entry(name, "special")


def declared_entries(file: IO[bytes], volumes: int = 1) -> int:
    """The entry count in the end record, known before the directory is read into memory."""
    file.seek(max(file.seek(0, os.SEEK_END) - _END_SEARCH_BYTES, 0))
    tail = file.read()
    end = tail.rfind(_END_RECORD)
    if end < 0 or len(tail) - end < _END_RECORD_BYTES:
        raise TruncationError
    disk, count = struct.unpack_from("<4xH4xH", tail, end)
    zip64_end = end - _ZIP64_END_BYTES
    if zip64_end >= 0 and tail.startswith(_ZIP64_END_RECORD, zip64_end):
        disk, count = struct.unpack_from("<16xL12xQ", tail, zip64_end)
    if disk + 1 != volumes:
        raise ArchiveError(
            f"is part of a zip in {disk + 1:,} volumes, and {volumes:,} of them lie beside one "
            "another. Put the .zip and all of .z01, .z02 and so on in one folder."
        )
    return int(count)


class ZipReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        declared = declared_entries(file)
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise DamageError(error) from None
        self._members = self._zip.infolist()
        # Some writers let a 16-bit count wrap or stick at its top; none claims too many.
        if len(self._members) < declared and declared != 0xFFFF:
            raise DamageError(f"it lists {len(self._members):,} of its {declared:,} entries")
        for member in self._members:
            _check_readable(member)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def unpacked_bytes(self) -> int:
        return sum(member.file_size for member in self._members)

    def __iter__(self) -> Iterator[Entry]:
        for member in self._members:
            name = _name(member)
            mode = member.external_attr >> 16
            # A last byte of 0x5C can also be half of a GBK character, hence the size.
            if member.file_size == 0 and (
                member.orig_filename.endswith(("/", "\\")) or stat.S_ISDIR(mode)
            ):
                yield Entry(name, "folder")
                continue
            with self._open(member) as content:
                if stat.S_ISLNK(mode):
                    yield Entry(name, "symlink", target=content.read(_LONGEST_LINK))
                else:
                    yield Entry(name, "file", member.file_size, content, span=self._span(member))

    def _span(self, member: zipfile.ZipInfo) -> ByteSpan | None:
        """zipfile has checked the header on opening the entry, and seeks before each read."""
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return None
        self._file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        is_deflated = member.compress_type == zipfile.ZIP_DEFLATED
        return ByteSpan(start, member.compress_size, member.file_size, is_deflated, member.CRC)

    def _open(self, member: zipfile.ZipInfo) -> IO[bytes]:
        opened = copy.copy(member)
        del opened.CRC  # `_Checked` checks it, whatever the method
        method = _OWN_METHODS.get(member.compress_type)
        if method:  # zipfile then gives the raw bytes
            opened.compress_type = zipfile.ZIP_STORED
            opened.file_size = member.compress_size
        try:
            content: IO[bytes] = self._zip.open(opened)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise DamageError(error) from None
        if method:
            content = DECOMPRESSORS[method](content)
        return io.BufferedReader(_Checked(content, member))


class _Checked(io.RawIOBase):
    """An entry's content, held to the size and CRC that the directory gives."""

    def __init__(self, content: IO[bytes], member: zipfile.ZipInfo) -> None:
        self._content = content
        self._member = member
        self._size = self._crc = 0
        # zipfile expands at once as much LZMA as it is asked to return.
        self._step = 4096 if member.compress_type == zipfile.ZIP_LZMA else 1 << 20

    def readable(self) -> bool:
        return True

    def close(self) -> None:
        self._content.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        chunk = self._content.read(min(len(buffer), self._step))
        self._size += len(chunk)
        self._crc = zlib.crc32(chunk, self._crc)
        whole = self._size == self._member.file_size and self._crc == self._member.CRC
        if self._size > self._member.file_size or not (chunk or whole):
            raise DamageError(f"bad CRC in {self._member.filename}")
        buffer[: len(chunk)] = chunk
        return len(chunk)


def _check_readable(member: zipfile.ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED:
        raise PasswordError
    if member.compress_type not in _ZIPFILE_METHODS and member.compress_type not in _OWN_METHODS:
        raise ArchiveError(
            f"uses zip compression method {member.compress_type}, which tensormill cannot read. "
            "Unpack it with 7-Zip and name the folder instead."
        )


def _name(member: zipfile.ZipInfo) -> str | bytes:
    if member.flag_bits & _UTF8_NAME:
        return member.orig_filename
    raw = member.orig_filename.encode("cp437")  # undoes zipfile's guess
    return _unicode_path(member.extra, raw) or raw


def _unicode_path(extra: bytes, raw_name: bytes) -> str | None:
    """The UTF-8 name that WinRAR and Info-ZIP store beside one in the local encoding."""
    offset = 0
    while offset + 4 <= len(extra):
        field, size = struct.unpack_from("<2H", extra, offset)
        body = extra[offset + 4 : offset + 4 + size]
        offset += 4 + size
        name_crc, name = body[1:5], body[5:]  # after a byte for the version
        if field == _UNICODE_PATH_FIELD and name_crc == struct.pack("<L", zlib.crc32(raw_name)):
            return name.decode(errors="surrogateescape")
    return None
