"""Text as people save it: in UTF-8 or another encoding, with a BOM, with any line ends."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size

UTF8, WESTERN = "utf-8", "cp1252"
_BLOCK = 2**20
_WORD = re.compile(r"(?:\w|[^\0-\x7f])+")


def read_text(
    path: Path,
    max_bytes: int,
    origin: str = "",
    encoding: str | None = None,
    remedy: str = "save it as UTF-8",
) -> str:
    """The file's text. Messages call it `origin`, and offer `remedy` for a wrong encoding."""
    origin = origin or str(path)
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise _too_large(origin, max_bytes)
    used = encoding or detect_encoding(data)
    try:
        text = decode(data, used)
    except UnicodeError:
        raise _not_text(origin, encoding, remedy) from None
    _refuse_nul(origin, text, first_line=1)
    _announce(origin, used, text, remedy)
    return text


def checked_encoding(
    path: Path, max_bytes: int, origin: str, encoding: str | None, remedy: str
) -> str:
    """For `read_lines`. It checks the file as `read_text` does, but holds only a block of it."""
    if path.stat().st_size > max_bytes:
        raise _too_large(origin, max_bytes)
    used = encoding or detect_encoding(_telling_bytes(path))
    line, example = 1, ""
    try:
        with path.open(encoding=used) as file:
            while block := file.read(_BLOCK):
                _refuse_nul(origin, block, first_line=line)
                line += block.count("\n")
                if not example or (example.isascii() and not block.isascii()):
                    example = block
    except UnicodeError:
        raise _not_text(origin, encoding, remedy) from None
    _announce(origin, used, example, remedy)
    return used


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of the text that `decode` would give, each with its line end."""
    with path.open(encoding=encoding) as file:
        for line in file:
            yield line.replace("\ufeff", "").rstrip("\x1a")


def _telling_bytes(path: Path) -> bytes:
    """The start of a file in UTF-16, and of any other the first part that is not ASCII."""
    with path.open("rb") as file:
        head = file.read(_BLOCK)
        if 0 in head:
            return head
        file.seek(0)
        while block := file.read(_BLOCK):
            if not block.isascii():
                file.seek(-len(block), os.SEEK_CUR)
                return b"".join(file.readlines(2 * _BLOCK))  # whole lines cut no character
    return b""


def _too_large(origin: str, max_bytes: int) -> UserError:
    return UserError(
        f"{origin} is over the {byte_size(max_bytes)} that a file of this kind may have. "
        "Check that it is the right file."
    )


def _not_text(origin: str, encoding: str | None, remedy: str) -> UserError:
    tried = encoding or "UTF-8, UTF-16, GBK or cp1252"
    return UserError(f"{origin} is not text in {tried}. If it is the right file, {remedy}.")


def _refuse_nul(origin: str, text: str, first_line: int) -> None:
    if "\0" in text:
        line = first_line + text.count("\n", 0, text.index("\0"))
        raise UserError(f"{origin} has a NUL byte on line {line}. Save it as plain text.")


def _announce(origin: str, encoding: str, text: str, remedy: str) -> None:
    if encoding != UTF8:
        say(f"{origin} was {read_as(encoding, text)}. If that is wrong, {remedy}.")


def decode(data: bytes, encoding: str) -> str:
    """With LF line ends and no byte-order mark."""
    # Joined files have marks in the middle, and DOS tools end a file with Ctrl-Z.
    text = data.decode(encoding).replace("\ufeff", "").rstrip("\x1a")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def is_utf8(data: bytes) -> bool:
    """Text has no NUL. UTF-16 is full of them, and can be valid UTF-8 otherwise."""
    with suppress(UnicodeDecodeError):
        return "\0" not in data.decode()
    return False


def detect_encoding(data: bytes, western: str = WESTERN) -> str:
    """The likeliest encoding, or UTF-8 if none fits."""
    if is_utf8(data):
        return UTF8
    from charset_normalizer import from_bytes  # envs that read only UTF-8 do not have it

    # With every encoding to choose from, it misreads short files.
    choices = ["utf_16", "gb18030", western]
    if 0 in data:
        choices += ["utf_8", "utf_16_le", "utf_16_be", "utf_32"]
    else:  # it samples a long file, and could miss the few lines that tell
        data = b"".join(line for line in data.splitlines(keepends=True) if not line.isascii())
    # By default it gives up on some short, ordinary files.
    best = from_bytes(data, cp_isolation=choices, threshold=1).best()
    return codecs.lookup(best.encoding).name if best else UTF8


def read_as(encoding: str, text: str) -> str:
    """For a notice. A few words show a wrong encoding; a whole line might show a password."""
    first = re.search(r"[^\0-\x7f]", text)
    start = max(first.start() - 20, 0) if first else 0
    words = _WORD.findall(text[start : start + 200])
    shown = dict.fromkeys([word[:30] for word in words if not word.isascii()] or words[:1])
    return f"read as {encoding} ({', '.join(list(shown)[:3])})"
