"""Judging the lines of a label file, a chunk at a time. This runs in the worker processes."""

import os
import re
from dataclasses import dataclass
from functools import cached_property

from tensormill.core.text import UTF8, read_as
from tensormill.ocr.data import outcome
from tensormill.ocr.data.fields import Fields, image_names, split_line
from tensormill.ocr.data.image_finder import Found, find_images
from tensormill.ocr.data.label_file import LabelFile, Line, decoded
from tensormill.ocr.data.outcome import ALTERED, DROPPED, USED, Flaw, Kept, Outcome
from tensormill.ocr.data.pictures import Picture, check_file
from tensormill.ocr.data.sample_checker import SampleChecker
from tensormill.ocr.paths import is_address, without_secrets

_PLAIN_PATH = re.compile(r"[^[:\ufeff]+")  # no list, address or byte-order mark


@dataclass(frozen=True)
class LineChecker(SampleChecker):
    file: LabelFile
    data_dir: str
    other_starts: list[str]
    delimiter: str
    has_sizes: bool
    is_left_out: bool  # by its ratio

    def __call__(self, lines: list[Line]) -> list[Outcome]:
        is_plain = not (self.file.is_all_legacy or self.has_sizes or self.is_left_out)
        flawless = [self._if_flawless(*line) if is_plain else None for line in lines]
        # A second tab on every line starts a column, and on a few it is part of a label.
        has_more_columns = all(data.count(b"\t") > 1 for _, data, _ in lines if data.strip())
        split = {
            line: self._fields(line, has_more_columns)
            for line, one in zip(lines, flawless, strict=True)
            if not one
        }
        written = [
            name
            for one in split.values()
            if one.label is not None
            for name in image_names(one.image)
        ]
        sound = [one.image for one in flawless if one] if written else []
        found = find_images(written, sound, self.data_dir, self.other_starts)
        return [
            one or self._judge(line, split[line], found)
            for line, one in zip(lines, flawless, strict=True)
        ]

    @cached_property
    def _prefix(self) -> str:
        return os.path.join(self.data_dir, "")

    def _if_flawless(self, number: int, data: bytes, as_read: bytes | None) -> Outcome | None:
        """A short cut for the usual line. It gives what `_judge` would."""
        try:
            image, label = data.decode().removesuffix("\n").split(self.delimiter)
        except ValueError:
            return None
        if as_read != data or not _PLAIN_PATH.fullmatch(image) or not label.isprintable():
            return None
        path = image if image[0] == "/" else self._prefix + image
        picture = check_file(path, self.ignore_orientation)
        learnt, flaw = self.rule.judge(label, picture.size)
        if flaw or picture.flaw or not picture.size or self.rule.mended(label) != label:
            return None
        kept = Kept(label, (path,), b"", picture.size)
        return Outcome(number, (), image, label, learnt, kept, (picture.digest,), kept.paths)

    def _fields(self, line: Line, has_more_columns: bool) -> Fields:
        _, data, as_read = line
        text, is_utf8 = self.file.text_of(data)
        if text is None:
            detail = f"nor is it {self.file.legacy}" if self.file.legacy != UTF8 else ""
            return Fields("", None, (Flaw(DROPPED, outcome.NOT_UTF8, detail),))
        meant = text.lstrip("\ufeff").rstrip("\r\n\x1a")
        if not meant or meant.isspace():
            return Fields("", None, (Flaw(DROPPED, outcome.BLANK_LINE),))
        fields = split_line(meant, self.delimiter, self.has_sizes, has_more_columns)
        flaws = []
        if as_read != data:
            reason = outcome.UTF16 if self.file.wide else outcome.CR_ONLY
            detail = read_as(self.file.wide, text) if self.file.wide else ""
            flaws.append(Flaw(DROPPED if as_read is None else ALTERED, reason, detail))
        if not is_utf8:
            # A few words in GBK are valid UTF-8 too, and are then learnt as other characters.
            survives = fields.image.isascii() and decoded(data, UTF8) is not None
            verdict = ALTERED if survives else DROPPED
            flaws.append(Flaw(verdict, outcome.NOT_UTF8, read_as(self.file.legacy or UTF8, text)))
        if text.startswith("\ufeff"):
            flaws.append(Flaw(DROPPED, outcome.BOM))
        if text.endswith("\r\n"):
            flaws.append(Flaw(USED, outcome.CRLF))
        if self.is_left_out:
            flaws.append(Flaw(DROPPED, outcome.RATIO))
        return fields._replace(flaws=(*flaws, *fields.flaws)) if flaws else fields

    def _judge(self, line: Line, fields: Fields, found: Found) -> Outcome:
        number, _, data = line
        names = image_names(fields.image)
        shown = fields.image if "://" not in fields.image else " ".join(map(without_secrets, names))
        if fields.label is None:
            return Outcome(number, fields.flaws, shown)
        flaws = list(fields.flaws)
        pictures = self._pictures(names, found, flaws)
        good = {path: one for path, one in pictures.items() if one.size}
        as_read = (decoded(data, UTF8) or "").strip("\n").split(self.delimiter)[1:2]
        first = next(iter(good.values()), Picture(None))
        learnt, kept = self._judge_label(next(iter(as_read), None), fields.label, first, flaws)
        if kept:
            paths = tuple(path for path, one in good.items() if not one.flattened)
            kept = Kept(kept.label, paths, b"" if paths else kept.data, kept.size)
        digests = tuple(one.digest for one in good.values())
        return Outcome(
            number, tuple(flaws), shown, fields.label, learnt, kept, digests, tuple(pictures)
        )

    def _pictures(self, names: list[str], found: Found, flaws: list[Flaw]) -> dict[str, Picture]:
        pictures, own, lost = {}, [], 0
        for name in names:
            if is_address(name):
                its: list[Flaw] = [Flaw(DROPPED, outcome.ADDRESS)]
            else:
                path, moved = found.get(name) or (os.path.join(self.data_dir, name), None)
                pictures[path] = check_file(path, self.ignore_orientation)
                its = [flaw for flaw in (moved, pictures[path].flaw) if flaw]
            own += its
            lost += any(flaw.verdict == DROPPED for flaw in its)
        if 0 < lost < len(names):
            detail = f"{lost} of its {len(names)} images cannot be read"
            own = [Flaw(ALTERED, flaw.reason, detail) for flaw in own]
        flaws += dict.fromkeys(own)
        return pictures
