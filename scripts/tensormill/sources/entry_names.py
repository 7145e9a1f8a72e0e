"""Entry names: decoding them, and keeping them inside the folder."""

import re

from tensormill.core.text import detect_encoding
from tensormill.sources.entries import ArchiveError
from tensormill.sources.limits import MAX_FOLDER_DEPTH

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_ZIP_DEFAULT = "cp437"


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
