"""An archive's entries as its reader gives them, and keeping their names inside one folder."""

import re
from dataclasses import dataclass
from typing import IO, Literal, NamedTuple

from tensormill.core.text import detect_encoding
from tensormill.sources.limits import MAX_FOLDER_DEPTH

EntryKind = Literal["file", "folder", "symlink", "hardlink", "special"]
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ZIP_DEFAULT = "cp437"


class ByteSpan(NamedTuple):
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
    span: ByteSpan | None = None  # if it can be read from there alone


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


def names_encoding(raw_names: list[bytes]) -> str:
    """One for the whole archive: a short name in GBK can be valid UTF-8, where others are not."""
    return detect_encoding(b"\n".join(raw_names).replace(b"\0", b""), western=_ZIP_DEFAULT)


def decoded_name(name: str | bytes, encoding: str) -> str:
    if isinstance(name, str) or name.isascii():
        return known_name(name)
    try:
        return name.decode(encoding)
    except UnicodeError:
        raise ArchiveError(
            f"has a name that is not in {encoding}: {name!r}. Set `encoding` to the right one."
        ) from None


def is_known(name: str | bytes) -> bool:
    """Whether the name can be read without knowing the archive's encoding."""
    return isinstance(name, str) or name.isascii()


def known_name(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode("ascii")


def inner_path(name: str) -> str:
    """The entry's path with forward slashes; empty for the archive's own top.

    Takes decoded text, because the second byte of a GBK character can be a backslash.
    """
    path = name.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if _ABSOLUTE.match(path) or ".." in parts:
        raise leaves_the_folder(name)
    if "\0" in path:
        raise ArchiveError(f"has an entry with a NUL in its name: {name}. Make it again.")
    if len(parts) > MAX_FOLDER_DEPTH:
        raise ArchiveError(f"has an entry more than {MAX_FOLDER_DEPTH} folders deep. Flatten it.")
    return "/".join(parts)


def leaves_the_folder(name: str) -> ArchiveError:
    return ArchiveError(
        f"has an entry that leads outside its folder: {name}. "
        "Make the archive again with relative paths and no links to elsewhere."
    )
