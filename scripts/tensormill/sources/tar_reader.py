"""Reading tar archives in one pass, plain or compressed."""

import os
import tarfile
from collections.abc import Iterator
from typing import IO, Any

from tensormill.sources.decompress import DECOMPRESSORS
from tensormill.sources.entries import ArchiveError, DamageError, Entry, Span, TruncationError
from tensormill.sources.sniff import Kind

_LONGEST_HEADER = 1 << 20
_LONG_HEADERS = (b"x", b"X", b"g", b"L", b"K")  # tarfile reads these into memory
_STREAM_BUFFER = 1 << 16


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
    """`start` is the place of `file` in the outermost archive, if it lies there as it is."""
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
            name, target = os.fsencode(member.name), os.fsencode(member.linkname)
            if member.isdir():
                yield Entry(name, "folder")
            elif member.issym() or member.islnk():
                yield Entry(name, "symlink" if member.issym() else "hardlink", target=target)
            elif member.isreg():
                size, span = member.size, None
                if start is not None and kind == "tar" and not member.issparse():
                    span = Span(start + member.offset_data, size, size)
                yield Entry(name, "file", size, tar.extractfile(member), span=span)
            else:
                yield Entry(name, "special")
