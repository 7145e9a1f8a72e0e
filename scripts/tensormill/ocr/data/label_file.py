"""A label file's lines, as training splits them and as their writer meant them."""

import codecs
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import UTF8, WESTERN, detect_encoding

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
    is_all_legacy: bool = False  # even the lines that happen to be valid UTF-8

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
        text = decoded(data, UTF8)
        if text is None or (self.is_all_legacy and not data.isascii()):
            legacy = decoded(data.removeprefix(codecs.BOM_UTF8), self.legacy or UTF8)
            if legacy is not None:
                return legacy, False
        return text, text is not None


def decoded(data: bytes | None, encoding: str) -> str | None:
    with suppress(UnicodeDecodeError):
        return None if data is None else data.decode(encoding)
    return None


def open_label_file(path: Path, encoding: str | None) -> LabelFile:
    """Reads it once, to count its lines and to learn its encoding."""
    length, valid, invalid = 0, list[bytes](), list[bytes]()
    with path.open("rb") as file:
        head = file.read(4096)
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise UserError(
                f"{path} is a spreadsheet or an archive. Save it as tab-separated text."
            )
        file.seek(0)
        for length, data in enumerate(iter(partial(file.readline, MAX_LINE_BYTES + 1), b""), 1):
            if len(data) > MAX_LINE_BYTES:
                raise UserError(
                    f"line {length:,} of {path} is over {byte_size(MAX_LINE_BYTES)}. "
                    "Check that it is a label file."
                )
            if not data.isascii():
                sample = invalid if decoded(data, UTF8) is None else valid
                if len(sample) < _SAMPLED_LINES:
                    sample.append(data)
    if 0 in head and (wide := detect_encoding(path.read_bytes())).startswith(("utf-16", "utf-32")):
        return LabelFile(path, length, wide)
    if not invalid:
        return LabelFile(path, length)
    legacy = encoding or legacy_encoding(invalid)
    # Short words in GBK are often valid UTF-8 by chance. Files that were joined mix the two.
    is_all = legacy != WESTERN and len(invalid) >= len(valid)
    is_all = is_all and all(decoded(data, legacy) for data in valid)
    return LabelFile(path, length, legacy=legacy, is_all_legacy=is_all)


def legacy_encoding(labels: list[bytes]) -> str:
    """Of lines or labels that are not UTF-8."""
    return detect_encoding(b"\n".join(labels).replace(b"\0", b""))
