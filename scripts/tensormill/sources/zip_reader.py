"""Reading zip archives, zip64 and Deflate64 included."""

import copy
import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Any

from tensormill.sources.decompress import DECOMPRESSORS
from tensormill.sources.entries import (
    ArchiveError,
    DamageError,
    Entry,
    PasswordError,
    Span,
    TruncationError,
)

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH_FIELD = 0x7075
_END_RECORD, _ZIP64_END_RECORD = b"PK\x05\x06", b"PK\x06\x06"
_END_SEARCH_BYTES = 66_000  # the end records and the longest comment
_LONGEST_LINK = 4096
_LOCAL_HEADER = struct.Struct("<26x2H")  # it ends in the lengths of the name and the extra fields

_ZIPFILE_METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA}
# zipfile lacks two of these, and expands bzip2 with no bound on memory.
_OWN_METHODS = {9: "deflate64", zipfile.ZIP_BZIP2: "bzip2", 93: "zstd"}


def declared_entries(file: IO[bytes], volumes: int = 1) -> int:
    """The entry count in the end record, known before the directory is read into memory."""
    file.seek(max(file.seek(0, os.SEEK_END) - _END_SEARCH_BYTES, 0))
    tail = file.read()
    end = tail.rfind(_END_RECORD)
    if end < 0 or len(tail) - end < 22:
        raise TruncationError
    disk, _, _, count = struct.unpack_from("<4H", tail, end + 4)
    if tail[max(end - 76, 0) :].startswith(_ZIP64_END_RECORD) and end >= 76:
        disk, _, _, count = struct.unpack_from("<2L2Q", tail, end - 76 + 16)
    if disk + 1 != volumes:
        raise ArchiveError(
            f"is part of a zip in {disk + 1:,} volumes, and {volumes:,} of them lie beside one "
            "another. Put the .zip and all of .z01, .z02 and so on in one folder."
        )
    return int(count)


class ZipReader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, declared = file, declared_entries(file)
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
            raise DamageError(error) from None
        self._members = self._zip.infolist()
        # Some writers let a 16-bit count wrap or stick at its top; none claims too many.
        if len(self._members) < declared != 0xFFFF:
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

    def _span(self, member: zipfile.ZipInfo) -> Span | None:
        """zipfile has checked the header on opening the entry, and seeks before each read."""
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return None
        self._file.seek(member.header_offset)
        lengths = _LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size))
        start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
        is_deflated = member.compress_type == zipfile.ZIP_DEFLATED
        return Span(start, member.compress_size, member.file_size, is_deflated, member.CRC)

    def _open(self, member: zipfile.ZipInfo) -> IO[bytes]:
        opened = copy.copy(member)
        del opened.CRC  # `_Checked` checks it, whatever the method
        if method := _OWN_METHODS.get(member.compress_type):  # zipfile then gives the raw bytes
            opened.compress_type, opened.file_size = zipfile.ZIP_STORED, member.compress_size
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
        whole = (self._size, self._crc) == (self._member.file_size, self._member.CRC)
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
    place = 0
    while place + 4 <= len(extra):
        field, size = struct.unpack_from("<2H", extra, place)
        body = extra[place + 4 : place + 4 + size]
        place += 4 + size
        if field == _UNICODE_PATH_FIELD and body[1:5] == struct.pack("<L", zlib.crc32(raw_name)):
            return body[5:].decode(errors="surrogateescape")
    return None
