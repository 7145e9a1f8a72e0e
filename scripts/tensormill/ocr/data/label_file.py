"""A label file's lines, as training splits them and as their writer meant them."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import rank_encodings

MAX_LINE_BYTES = 16_000_000  # a detector's line holds all the boxes of a page
_SAMPLED_LINES = 1000

# A line's number, its bytes, and what training reads there: None if its split at LF never finds the
# line. It is a plain tuple, which goes to a worker several times as fast as a named one.
Line = tuple[int, bytes, bytes | None]


@dataclass(frozen=True)
class LabelFile:
    path: Path
    length: int = 0  # as training counts it
    wide: str | None = None  # UTF-16's codec, if it is in that
    legacy: str | None = None  # the encoding of the lines that are not UTF-8
    is_mostly_legacy: bool = False

    def lines(self) -> Iterator[Line]:
        with self.path.open("rb") as file:
            if self.wide:
                text = io.TextIOWrapper(file, self.wide, errors="replace")
                for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES), ""), 1):
                    yield number, line.encode(), None
            elif self.length == 1 and b"\r" in (whole := file.read()).rstrip(b"\r\n"):
                for number, data in enumerate(whole.splitlines(), 1):
                    yield number, data, whole if number == 1 else None
            else:
                file.seek(0)
                yield from ((number, data, data) for number, data in enumerate(file, 1))

    def text_of(self, data: bytes) -> tuple[str | None, bool]:
        """The line's text, if it has any, and whether that is its reading as UTF-8."""
        try:
            text: str | None = data.decode()
        except UnicodeDecodeError:
            text = None
        if text is not None and (not self.is_mostly_legacy or _looks_like_utf8(data)):
            return text, True
        try:
            return data.removeprefix(codecs.BOM_UTF8).decode(self.legacy or "ascii"), False
        except UnicodeDecodeError:
            return text, text is not None


def open_label_file(path: Path, encoding: str | None) -> LabelFile:
    """Reads it once, to count its lines and to learn its encoding."""
    length, valid, invalid = 0, 0, list[bytes]()
    with path.open("rb") as file:
        found = LabelFile(path, wide=_wide_codec(path, file.read(4096)))
        file.seek(0)
        for length, data in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            if len(data) > MAX_LINE_BYTES:
                raise UserError(
                    f"line {length:,} of {path} is over {byte_size(MAX_LINE_BYTES)}. "
                    "Check that it is a label file."
                )
            if len(invalid) < _SAMPLED_LINES and not data.isascii():
                try:
                    data.decode()
                    valid += 1
                except UnicodeDecodeError:
                    invalid.append(data)
    if found.wide or not invalid:
        return replace(found, length=length)
    legacy = encoding or rank_encodings(invalid, western="cp1252")[0]
    return replace(found, length=length, legacy=legacy, is_mostly_legacy=len(invalid) >= valid)


def _looks_like_utf8(data: bytes) -> bool:
    return rank_encodings([data], western="cp1252")[0] == "utf-8"


def _wide_codec(path: Path, head: bytes) -> str | None:
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UserError(f"{path} is a spreadsheet or an archive. Save it as tab-separated text.")
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if 4 * head.count(0) > len(head):
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return None
