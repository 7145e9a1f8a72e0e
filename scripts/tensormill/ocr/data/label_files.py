"""A label file's lines, as training splits them and as their writer meant them.

The verdict on a line is what PaddleOCR makes of its exact bytes, so nothing is tidied first.
"""

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from tensormill.core.errors import UserError
from tensormill.core.phrases import byte_size
from tensormill.core.text import UTF8, WESTERN, detect_encoding, read_as
from tensormill.ocr.context import is_address, without_secrets
from tensormill.ocr.data.images import CheckedImage, FoundImage, check_file, find_images
from tensormill.ocr.data.label_rules import SampleChecker
from tensormill.ocr.data.outcome import (
    ADDRESS,
    ALTERED,
    BLANK_LINE,
    BOM,
    CR_ONLY,
    CRLF,
    DELIMITER_IN_LABEL,
    DROPPED,
    NO_LABEL,
    NO_SIZE,
    NOT_UTF8,
    RATIO,
    USED,
    UTF16,
    WRONG_DELIMITER,
    Flaw,
    KeptLine,
    LineOutcome,
)

MAX_LINE_BYTES = 16_000_000  # a detector's line holds all the boxes of a page
_SAMPLED_LINES = 1000
_SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PLAIN_PATH = re.compile(r"[^[:\ufeff]+")  # no list, address or byte-order mark
_IMAGE_THEN_SEPARATOR = re.compile(
    r'(?i)(?P<image>.{1,4096}?\.(?:jpe?g|png|bmp|tiff?|webp|gif|p[bgp]m|jp2)"?)'
    r"(?P<separator> *\t|[,;|\uff0c] ?|[ \xa0\u3000]+|\\t)"
)
_NUMBER = re.compile(r"\s*-?\d+(\.\d*)?\s*")

# A line's number, its bytes, and what training reads there: None if its split at LF never finds the
# line. It is a plain tuple, which goes to a worker several times as fast as a named one.
Line = tuple[int, bytes, bytes | None]


@dataclass(frozen=True)
class PaddleLabelFile:
    path: Path
    length: int = 0  # in lines, as training counts them
    wide_encoding: str | None = None  # UTF-16 or UTF-32, if it is in one of those
    legacy_encoding: str | None = None  # of the lines that are not UTF-8
    is_all_legacy: bool = False  # even the lines that happen to be valid UTF-8

    def lines(self) -> Iterator[Line]:
        with self.path.open("rb") as file:
            if self.wide_encoding:
                text = io.TextIOWrapper(file, self.wide_encoding, errors="replace")
                for number, line in enumerate(iter(partial(text.readline, MAX_LINE_BYTES), ""), 1):
                    yield number, line.encode(), None
                return
            whole = file.read() if self.length == 1 else b""
            if b"\r" in whole.rstrip(b"\r\n"):  # its lines end in CR, and training sees one
                for number, data in enumerate(whole.splitlines(), 1):
                    yield number, data, whole if number == 1 else None
                return
            file.seek(0)
            for number, data in enumerate(file, 1):
                yield number, data, data

    def text_of(self, data: bytes) -> tuple[str | None, bool]:
        """The line's text, if it has any, and whether that is its reading as UTF-8."""
        text = decoded(data, UTF8)
        if text is None or (self.is_all_legacy and not data.isascii()):
            legacy = decoded(data.removeprefix(codecs.BOM_UTF8), self.legacy_encoding or UTF8)
            if legacy is not None:
                return legacy, False
        return text, text is not None


def decoded(data: bytes | None, encoding: str) -> str | None:
    if data is None:
        return None
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return None


def detect_legacy_encoding(labels: list[bytes]) -> str:
    """Of lines or labels that are not UTF-8."""
    return detect_encoding(b"\n".join(labels).replace(b"\0", b""))


def open_label_file(path: Path, encoding: str | None) -> PaddleLabelFile:
    """Reads it once, to count its lines and to learn its encoding."""
    length = 0
    valid: list[bytes] = []  # lines beyond ASCII that are UTF-8
    invalid: list[bytes] = []
    with path.open("rb") as file:
        head = file.read(4096)
        if head.startswith(_SPREADSHEET_STARTS):
            raise UserError(
                f"{path} is a spreadsheet or an archive. Save it as tab-separated text."
            )
        file.seek(0)
        while data := file.readline(MAX_LINE_BYTES + 1):
            length += 1
            if len(data) > MAX_LINE_BYTES:
                raise UserError(
                    f"line {length:,} of {path} is over {byte_size(MAX_LINE_BYTES)}. "
                    "Check that it is a label file."
                )
            if not data.isascii():
                sample = invalid if decoded(data, UTF8) is None else valid
                if len(sample) < _SAMPLED_LINES:
                    sample.append(data)
    if b"\0" in head:
        detected = detect_encoding(path.read_bytes())
        if detected.startswith(("utf-16", "utf-32")):
            return PaddleLabelFile(path, length, wide_encoding=detected)
    if not invalid:
        return PaddleLabelFile(path, length)
    legacy = encoding or detect_legacy_encoding(invalid)
    # Short words in GBK are often valid UTF-8 by chance. Files that were joined mix the two.
    is_all_legacy = (
        legacy != WESTERN
        and len(invalid) >= len(valid)
        and all(decoded(data, legacy) for data in valid)
    )
    return PaddleLabelFile(path, length, legacy_encoding=legacy, is_all_legacy=is_all_legacy)


class _Fields(NamedTuple):
    image: str
    label: str | None
    flaws: tuple[Flaw, ...] = ()


def _split_line(text: str, delimiter: str, *, has_sizes: bool, has_more_columns: bool) -> _Fields:
    """Tell a line's image from its label, whatever separates them."""
    image, *cells = text.split(delimiter)
    if has_sizes and not (len(cells) == 3 and all(map(_NUMBER.fullmatch, cells[1:]))):
        fields = _split_line(text, delimiter, has_sizes=False, has_more_columns=has_more_columns)
        return fields._replace(flaws=(*fields.flaws, Flaw(DROPPED, NO_SIZE, is_fatal=True)))
    if not image.startswith("[") and (not cells or delimiter != "\t"):
        match = _IMAGE_THEN_SEPARATOR.match(text)
        if match and (not cells or match.end() <= len(image)):
            separator = match["separator"]
            flaw = Flaw(DROPPED, WRONG_DELIMITER, f"{separator!r} where {delimiter!r} is expected")
            return _Fields(match["image"], _unquoted(text[match.end() :], separator), (flaw,))
    if not cells:
        return _Fields(image, None, (Flaw(DROPPED, NO_LABEL),))
    label, *others = cells
    if image.startswith('"') and delimiter == "\t":  # a spreadsheet has quoted every cell
        label = _unquoted(label, delimiter)
    if has_sizes or not "".join(others).strip():
        return _Fields(image, label)
    flaw = Flaw(ALTERED, DELIMITER_IN_LABEL, f"cut at {delimiter!r}")
    # Numbers after a tab are further columns, such as a confidence.
    are_numbers = all(_NUMBER.fullmatch(cell) for cell in others if cell)
    if delimiter == "\t" and label and (has_more_columns or are_numbers):
        return _Fields(image, label, (flaw,))
    return _Fields(image, delimiter.join([label, *others]).strip("\t"), (flaw,))


def _unquoted(label: str, separator: str) -> str:
    if separator[0] in ",;\t" and label.startswith('"'):
        with suppress(csv.Error):
            first, *others = next(csv.reader([label], delimiter=separator[0], strict=True))
            return label if any(others) else first
    return label


def _image_names(field: str) -> list[str]:
    """The field may be a JSON list, from which training draws one."""
    if field.startswith("["):
        with suppress(ValueError, RecursionError):
            names = json.loads(field)
            if names and all(isinstance(name, str) for name in names):
                return list(names)
    return [field]


@dataclass(frozen=True, kw_only=True)
class LineChecker(SampleChecker):
    """Judges a chunk of lines. This runs in the worker processes."""

    file: PaddleLabelFile
    data_dir: str
    other_starts: list[str]  # where lost images are looked for
    delimiter: str
    has_sizes: bool
    is_left_out: bool  # by its ratio

    def __call__(self, lines: list[Line]) -> list[LineOutcome]:
        quick: list[LineOutcome | None]
        if self.file.is_all_legacy or self.has_sizes or self.is_left_out:
            quick = [None] * len(lines)
        else:
            quick = [self._if_flawless(line) for line in lines]
        pairs = list(zip(lines, quick, strict=True))

        # A second tab on every line starts a column, and on a few it is part of a label.
        has_more_columns = all(data.count(b"\t") > 1 for _, data, _ in lines if data.strip())
        flawed = {
            line: self._fields(line, has_more_columns) for line, outcome in pairs if not outcome
        }
        written = []
        for fields in flawed.values():
            if fields.label is not None:
                written += _image_names(fields.image)
        found = {}
        if written:
            sound = [outcome.image for outcome in quick if outcome]
            found = find_images(written, sound, self.data_dir, self.other_starts)
        return [outcome or self._judge(line, flawed[line], found) for line, outcome in pairs]

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.data_dir, "")

    def _if_flawless(self, line: Line) -> LineOutcome | None:
        """A short cut for the usual line. It gives what `_judge` would."""
        number, data, as_read = line
        try:
            name, label = data.decode().removesuffix("\n").split(self.delimiter)
        except ValueError:
            return None
        if as_read != data or not _PLAIN_PATH.fullmatch(name) or not label.isprintable():
            return None
        path = name if name.startswith("/") else self._prefix + name
        image = check_file(path, self.ignore_orientation)
        learnt, flaw = self.rule.judge(label, image.size)
        if flaw or image.flaw or not image.size or self.rule.mended(label) != label:
            return None
        paths = (path,)
        kept = KeptLine(label, paths, size=image.size)
        return LineOutcome(number, (), name, label, learnt, (image.digest,), paths, kept)

    def _fields(self, line: Line, has_more_columns: bool) -> _Fields:
        _, data, as_read = line
        text, is_utf8 = self.file.text_of(data)
        legacy = self.file.legacy_encoding
        if text is None:
            detail = f"nor is it {legacy}" if legacy != UTF8 else ""
            return _Fields("", None, (Flaw(DROPPED, NOT_UTF8, detail),))
        meant = text.lstrip("\ufeff").rstrip("\r\n\x1a")
        if not meant or meant.isspace():
            return _Fields("", None, (Flaw(DROPPED, BLANK_LINE),))
        fields = _split_line(
            meant, self.delimiter, has_sizes=self.has_sizes, has_more_columns=has_more_columns
        )
        flaws = []
        if self.file.wide_encoding:
            flaws.append(Flaw(DROPPED, UTF16, read_as(self.file.wide_encoding, text)))
        elif as_read != data:
            flaws.append(Flaw(DROPPED if as_read is None else ALTERED, CR_ONLY))
        if not is_utf8:
            # A few words in GBK are valid UTF-8 too, and are then learnt as other characters.
            survives = fields.image.isascii() and decoded(data, UTF8) is not None
            verdict = ALTERED if survives else DROPPED
            flaws.append(Flaw(verdict, NOT_UTF8, read_as(legacy or UTF8, text)))
        if text.startswith("\ufeff"):
            flaws.append(Flaw(DROPPED, BOM))
        if text.endswith("\r\n"):
            flaws.append(Flaw(USED, CRLF))
        if self.is_left_out:
            flaws.append(Flaw(DROPPED, RATIO))
        return _Fields(fields.image, fields.label, tuple(flaws) + fields.flaws)

    def _judge(self, line: Line, fields: _Fields, found: dict[str, FoundImage]) -> LineOutcome:
        number, _, as_read = line
        names = _image_names(fields.image)
        shown = fields.image
        if "://" in shown:
            shown = " ".join(map(without_secrets, names))
        if fields.label is None:
            return LineOutcome(number, fields.flaws, shown)
        flaws = list(fields.flaws)
        images = self._check_images(names, found, flaws)
        good = {path: image for path, image in images.items() if image.size}
        first = next(iter(good.values()), CheckedImage(flaw=None))
        learnt, kept = self._judge_label(self._label_in(as_read), fields.label, first, flaws)
        if kept:
            paths = tuple(path for path, image in good.items() if not image.flattened)
            kept = KeptLine(kept.label, paths, b"" if paths else kept.data, kept.size)
        digests = tuple(image.digest for image in good.values())
        # An image that was found elsewhere may yet be put where the line says.
        as_written = [os.path.join(self.data_dir, name) for name in names if name in found]
        looked_at = tuple(images) + tuple(as_written)
        return LineOutcome(
            number, tuple(flaws), shown, fields.label, learnt, digests, looked_at, kept
        )

    def _label_in(self, as_read: bytes | None) -> str | None:
        """The label that training finds in those bytes."""
        text = decoded(as_read, UTF8) or ""
        cells = text.strip("\n").split(self.delimiter)
        return cells[1] if len(cells) > 1 else None

    def _check_images(
        self, names: list[str], found: dict[str, FoundImage], flaws: list[Flaw]
    ) -> dict[str, CheckedImage]:
        """By their paths. Add to `flaws`."""
        images = {}
        new_flaws = []
        unreadable = 0
        for name in names:
            own_flaws = []
            if is_address(name):
                own_flaws.append(Flaw(DROPPED, ADDRESS))
            else:
                if name in found:
                    path = found[name].path
                    own_flaws.append(found[name].flaw)
                else:
                    path = os.path.join(self.data_dir, name)
                image = check_file(path, self.ignore_orientation)
                images[path] = image
                if image.flaw:
                    own_flaws.append(image.flaw)
            new_flaws += own_flaws
            if any(flaw.verdict == DROPPED for flaw in own_flaws):
                unreadable += 1
        if 0 < unreadable < len(names):
            detail = f"{unreadable} of its {len(names)} images cannot be read"
            new_flaws = [Flaw(ALTERED, flaw.reason, detail) for flaw in new_flaws]
        flaws.extend(dict.fromkeys(new_flaws))
        return images
