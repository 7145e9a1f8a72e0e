"""Text as people save it: in UTF-8 or another encoding, with a BOM, with any line ends."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from tensormill.core.console import say
from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size

UTF8, WESTERN = "utf-8", "cp1252"
_WORD = re.compile(r"(?:\w|[^\0-\x7f])+")


def read_text(
    path: Path,
    most_bytes: int,
    origin: str = "",
    encoding: str | None = None,
    remedy: str = "save it as UTF-8",
) -> str:
    """The file's text. Messages call it `origin`, and offer `remedy` for a wrong encoding."""
    origin = origin or str(path)
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise UserError(
            f"{origin} is over the {byte_size(most_bytes)} that a file of this kind may have. "
            "Check that it is the right file."
        )
    used = encoding or detect_encoding(data)
    try:
        text = decode(data, used)
    except UnicodeError:
        tried = encoding or "UTF-8, UTF-16, GBK or cp1252"
        raise UserError(
            f"{origin} is not text in {tried}. If it is the right file, {remedy}."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{origin} has a NUL byte on line {line}. Save it as plain text.")
    if used != UTF8:
        say(f"{origin} was {read_as(used, text)}. If that is wrong, {remedy}.")
    return text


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
