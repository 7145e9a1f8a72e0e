"""Reading 7z, RAR and zips in several volumes, with libarchive."""

import io
import logging
import os
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Literal

from tensormill.sources.entries import ArchiveError, DamageError, Entry, PasswordError
from tensormill.sources.sniff import is_archive_name

Format = Literal["7z", "rar", "zip"]
_BLOCK_BYTES = 1 << 18


def libarchive_entries(
    file: IO[bytes], parts: Sequence[Path], kind: Format, spend: Callable[[int], None]
) -> Iterator[Entry]:
    """`file` has the `parts` joined. `spend` is told of the bytes of entries that give no size."""
    try:
        import libarchive
    except (OSError, AttributeError):  # its wheel lacks the C library
        raise ArchiveError(
            "needs libarchive, which this machine lacks. Install that system package, use the "
            "workflow (`tensormill init`), or unpack the archive and name the folder."
        ) from None
    is_rar5 = file.read(7) == b"Rar!\x1a\x07\x01"
    checksums = _rar_checksums(file, parts) if kind == "rar" else None
    file.seek(0)
    name = {"7z": "7zip", "rar": "rar5" if is_rar5 else "rar", "zip": "zip_streamable"}[kind]
    with (
        _complaints() as complaints,
        _explaining_failures(),
        libarchive.stream_reader(file, name, "none", _BLOCK_BYTES) as archive,
    ):
        for member in archive:
            complaints.clear()  # about names, which are judged here
            path = _name(member.pathname, kind)
            if member.isdir:
                yield Entry(path, "folder")
            elif member.issym or member.islnk:
                target = _name(member.linkpath, kind)
                yield Entry(path, "symlink" if member.issym else "hardlink", target=target)
            elif member.isreg:
                content = io.BufferedReader(
                    _Content(member, complaints, spend, None if is_rar5 else checksums)
                )
                yield Entry(path, "file", member.size or 0, content)
            else:
                yield Entry(path, "special")


def _rar_checksums(file: IO[bytes], parts: Sequence[Path]) -> set[int]:
    """libarchive checks neither the CRC nor the password of a RAR 4 entry that is only stored."""
    import rarfile

    file.seek(0)
    try:
        # It finds a RAR's own volumes by their names.
        archive = rarfile.RarFile(
            parts[0] if is_archive_name(parts[0].name) else file, errors="strict"
        )
    except rarfile.NeedFirstVolume:
        raise ArchiveError("is a later part of a split archive. Put the first beside it.") from None
    except (rarfile.Error, ValueError, struct.error) as error:
        raise DamageError(error) from None
    if archive.needs_password():
        raise PasswordError
    return {member.CRC for member in archive.infolist()}


class _Content(io.RawIOBase):
    def __init__(
        self,
        member: Any,
        complaints: list[str],
        spend: Callable[[int], None],
        checksums: set[int] | None,
    ) -> None:
        self._name = member.pathname
        self._blocks = member.get_blocks(_BLOCK_BYTES)
        self._left = member.size
        self._complaints = complaints
        self._spend = spend
        self._checksums = checksums
        self._crc = 0
        self._ready = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            self._ready = memoryview(self._next_block())
        size = min(len(buffer), len(self._ready))
        buffer[:size] = self._ready[:size]
        self._ready = self._ready[size:]
        return size

    def _next_block(self) -> bytes:
        with _explaining_failures():
            block: bytes = next(self._blocks, b"")
        if self._complaints:
            raise DamageError(f"{self._complaints[0]} in {self._name}")
        if self._checksums is not None:
            self._crc = zlib.crc32(block, self._crc)
            if not block and self._crc not in self._checksums:
                raise DamageError(f"bad CRC in {self._name}")
        if self._left is None:
            self._spend(len(block))
            return block
        self._left -= len(block)
        if self._left < 0 or (self._left and not block):
            raise DamageError(f"{self._name} does not have the size that it declares")
        return block


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """The library only logs a bad CRC, and goes on."""
    found: list[str] = []

    def keep(record: logging.LogRecord) -> bool:
        found.append(os.fsdecode(record.msg or "a warning"))
        return False

    logger = logging.getLogger("libarchive")
    logger.addFilter(keep)
    try:
        yield found
    finally:
        logger.removeFilter(keep)


@contextmanager
def _explaining_failures() -> Iterator[None]:
    import libarchive

    try:
        yield
    except libarchive.ArchiveError as error:
        cause = os.fsdecode(error.msg or "").strip().rstrip(".")
        if "ncrypt" in cause or "assphrase" in cause:
            raise PasswordError from None
        if "support" in cause.lower():
            raise ArchiveError(
                f"cannot be read by libarchive ({cause}). Unpack it and name the folder instead."
            ) from None
        raise DamageError(cause or "it ends early") from None


def _name(name: str | bytes | None, kind: Format) -> str | bytes:
    if name is None:
        raise ArchiveError("has a name that this locale cannot hold. Set LC_ALL=C.UTF-8.")
    return os.fsencode(name) if kind == "zip" else name  # a zip may not say its encoding
