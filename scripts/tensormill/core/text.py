"""Text files as people save them: with a BOM, in UTF-16 or GBK, with any line ends."""

import codecs
import re
from contextlib import suppress
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_TWO_BYTE_WORD = re.compile(
    r"[A-Za-z][\xc0-\u017f\u0300-\u030c]|[\xc0-\u017f][A-Za-z]"  # an accent in a Latin word
    r"|[\u0386-\u03ce]{2}|[\u0400-\u045f]{2}"  # Greek, Cyrillic
    r"|[\u05d0-\u05ea]{2}|[\u0621-\u064a]{2}"  # Hebrew, Arabic
    r"|\xa0|\d ?[\xb0\xb1\xb5\xd7]"  # a no-break space; a degree, micro or times sign
)
_LONE_ACCENT = re.compile(rb"(?<=[A-Za-z])[\x80-\xff](?![\x80-\xff\\])")


def read_text(path: Path, most_bytes: int, origin: str = "") -> str:
    """The file's text, with LF line ends and no byte-order mark. Messages call it `origin`."""
    origin = origin or str(path)
    with path.open("rb") as file:
        data = file.read(most_bytes + 1)
    if len(data) > most_bytes:
        raise UserError(
            f"{origin} is over the {byte_size(most_bytes)} that a file of this kind may have. "
            "Check that it is the right file."
        )
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            # Joined files have marks in the middle, and DOS tools end a file with Ctrl-Z.
            text = text.replace("\ufeff", "").rstrip("\x1a")
            return text.replace("\r\n", "\n").replace("\r", "\n")
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(f"{origin} has a NUL byte on line {line}. Save it as plain text.")
    raise UserError(f"{origin} is not text in UTF-8, UTF-16 or GBK. Save it as UTF-8 text.")


def _likely_encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    if 16 * data.count(0) > len(data):  # a stray NUL does not make it UTF-16
        return ("utf-16-le" if data[1::2].count(0) > data[::2].count(0) else "utf-16-be",)
    return rank_encodings([data], western="cp1252")


def rank_encodings(samples: list[bytes], western: str) -> tuple[str, ...]:
    """UTF-8, GBK and a Western code page, the likeliest first, for texts written the same way.

    Validity alone cannot tell: common Chinese words in GBK are valid UTF-8 too (图片 reads as two
    rare letters, 猫 as è), and a Western Müller is valid GBK. A reading must look like words.
    """
    samples = [sample for sample in samples if not sample.isascii()]
    with suppress(UnicodeDecodeError):
        texts = [sample.decode() for sample in samples]
        if not texts or any(map(_reads_as_language, texts)):
            return ("utf-8", "gb18030", western)
    if all(_LONE_ACCENT.sub(b"", sample).isascii() for sample in samples):
        return (western, "gb18030")
    return ("gb18030", "utf-8", western)


def _reads_as_language(text: str) -> bool:
    # The three-byte sequences of UTF-8 hardly ever arise by chance.
    return max(text) >= "\u0800" or _TWO_BYTE_WORD.search(text) is not None
