"""Text files that one tool wrote, one for each image. Alone, each has too few words to show its
encoding."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from tensormill.core.text import UTF8, decode, detect_encoding, is_utf8, read_text

_MAX_BYTES = 10**7  # labelme's files hold their image
_FILES_LOOKED_AT = 200
_GBK = "gb18030"
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding=["']([\w-]+)""")
_VALUE_ENDS = re.compile(rb'[<>"\r\n]')  # none is part of a character in GBK
# Some Chinese words in GBK, such as that for a cat, are valid UTF-8 for such letters.
_MAY_BE_GBK = re.compile(r"[\x80-\u07ff]+")


class SiblingTexts:
    def __init__(self, paths: Sequence[Path], encoding: str | None) -> None:
        self._paths = paths
        self._stated = encoding
        self._announced = {UTF8}

    def read(self, path: Path, max_bytes: int, origin: str, remedy: str) -> str:
        """As `read_text`, but each encoding is announced once."""
        encoding = self._stated
        if len(self._paths) > 1 and (data := _plain_bytes(path)):
            encoding = encoding or self._encoding_of(data)
            if encoding in self._announced:
                with suppress(UnicodeError):
                    return decode(data, encoding)
            self._announced.add(encoding)
        return read_text(path, max_bytes, origin, encoding, remedy)

    def _encoding_of(self, data: bytes) -> str:
        if is_utf8(data):
            words = _words(data)
            may_be_gbk = words and all(_MAY_BE_GBK.fullmatch(word.decode()) for word in words)
            return _GBK if may_be_gbk and self._usual == _GBK else UTF8
        declared = _DECLARED.match(data)
        for encoding in (declared[1].decode() if declared else UTF8, self._usual):
            with suppress(UnicodeError, LookupError):
                data.decode(encoding)
                return encoding
        return detect_encoding(data)

    @cached_property
    def _usual(self) -> str:
        """Of those that are not UTF-8."""
        words: set[bytes] = set()
        for path in self._paths[:: len(self._paths) // _FILES_LOOKED_AT + 1]:
            if not is_utf8(data := _plain_bytes(path)):
                words |= _words(data)
        return detect_encoding(b"\n".join(sorted(words)))


def _plain_bytes(path: Path) -> bytes:
    """Empty for a file that is large or in UTF-16, which shows its encoding by itself."""
    data = path.read_bytes() if path.stat().st_size <= _MAX_BYTES else b""
    return b"" if 0 in data else data


def _words(data: bytes) -> set[bytes]:
    """The values that are not ASCII."""
    if data.isascii():
        return set()
    return {value for value in _VALUE_ENDS.split(data) if not value.isascii()}
