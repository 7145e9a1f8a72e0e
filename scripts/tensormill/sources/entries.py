"""What the archive readers give to the unpacker."""

from dataclasses import dataclass
from typing import IO, Literal, NamedTuple

EntryKind = Literal["file", "folder", "symlink", "hardlink", "special"]


class Span(NamedTuple):
    """Where a file's bytes lie in its archive."""

    start: int
    length: int
    size: int  # once they are inflated
    is_deflated: bool = False
    crc: int | None = None


@dataclass(frozen=True)
class Entry:
    name: str | bytes  # bytes where the archive does not say how the name is encoded
    kind: EntryKind
    size: int = 0
    content: IO[bytes] | None = None  # readable until the next entry is asked for
    target: str | bytes = ""  # of a link
    span: Span | None = None  # if it can be read from there alone


class ArchiveError(Exception):
    """The cause and the remedy, worded to follow the archive's name."""


class DamageError(ArchiveError):
    def __init__(self, detail: object) -> None:
        super().__init__(f"is damaged ({detail}). Download or copy it again.")


class PasswordError(ArchiveError):
    def __init__(self) -> None:
        super().__init__(
            "is protected by a password. Unpack it yourself and name the folder instead."
        )


class TruncationError(ArchiveError):
    def __init__(self) -> None:
        super().__init__("is truncated: its end is missing. Download or copy it again.")
