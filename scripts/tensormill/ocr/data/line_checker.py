"""Judging the lines of a label file, a chunk at a time. This runs in the worker processes."""

import os
from dataclasses import dataclass
from functools import cached_property

from tensormill.ocr.data import outcome
from tensormill.ocr.data.fields import Fields, image_names, split_line
from tensormill.ocr.data.image_finder import Found, find_images
from tensormill.ocr.data.label_file import LabelFile, Line
from tensormill.ocr.data.label_rules import LabelRule
from tensormill.ocr.data.outcome import ALTERED, DROPPED, USED, Flaw, Kept, Outcome
from tensormill.ocr.data.pictures import Picture, check_file
from tensormill.ocr.paths import is_address, without_secrets


@dataclass(frozen=True)
class SampleChecker:
    """What label files and databases share: the verdict on an image with its label."""

    rule: LabelRule
    ignore_orientation: bool

    @cached_property
    def _fixed_rule(self) -> LabelRule:
        return self.rule.once_fixed()

    def _judge_label(
        self, as_read: str | None, meant: str, picture: Picture, flaws: list[Flaw]
    ) -> tuple[str, Kept | None]:
        """Add to `flaws`. Return what is learnt, and what fixed/ keeps."""
        learnt, flaw = self.rule.judge(meant if as_read is None else as_read, picture.size)
        flaws += [flaw] if flaw else []
        mended = self.rule.mended(meant)
        if flaw or mended != as_read:
            flaw = self._fixed_rule.judge(mended, picture.size)[1]
            if flaw and flaw.verdict == USED:
                flaw = None
            elif flaw and all(flaw.reason != other.reason for other in flaws):
                flaws.append(flaw._replace(verdict=USED, detail=f"once repaired, {flaw.detail}"))
        if any(one.verdict == DROPPED for one in flaws):
            learnt = ""
        if flaw or picture.size is None:
            return learnt, None
        return learnt, Kept(mended, data=picture.flattened, size=picture.size)


@dataclass(frozen=True)
class LineChecker(SampleChecker):
    file: LabelFile
    data_dir: str
    other_starts: list[str]
    delimiter: str
    has_sizes: bool
    is_left_out: bool  # by its ratio

    def __call__(self, lines: list[Line]) -> list[Outcome]:
        split = [self._fields(line) for line in lines]
        written = (
            name for one in split if one.label is not None for name in image_names(one.image)
        )
        found = find_images(written, self.data_dir, self.other_starts)
        return [self._judge(*pair, found) for pair in zip(lines, split, strict=True)]

    def _fields(self, line: Line) -> Fields:
        text, is_utf8 = self.file.text_of(line.data)
        if text is None:
            detail = f"nor is it {self.file.legacy}"
            return Fields("", None, (Flaw(DROPPED, outcome.NOT_UTF8, detail),))
        meant = text.lstrip("\ufeff").rstrip("\r\n\x1a")
        if not meant or meant.isspace():
            return Fields("", None, (Flaw(DROPPED, outcome.BLANK_LINE),))
        fields = split_line(meant, self.delimiter, self.has_sizes)
        flaws = []
        if line.as_read != line.data:
            reason = outcome.UTF16 if self.file.wide else outcome.CR_ONLY
            flaws.append(Flaw(DROPPED if line.as_read is None else ALTERED, reason))
        if not is_utf8:
            # A few words in GBK are valid UTF-8 too, and are then learnt as other characters.
            survives = fields.image.isascii() and _decoded(line.data) is not None
            verdict = ALTERED if survives else DROPPED
            flaws.append(Flaw(verdict, outcome.NOT_UTF8, f"read here as {self.file.legacy}"))
        if text.startswith("\ufeff"):
            flaws.append(Flaw(DROPPED, outcome.BOM))
        if text.endswith("\r\n"):
            flaws.append(Flaw(USED, outcome.CRLF))
        if self.is_left_out:
            flaws.append(Flaw(DROPPED, outcome.RATIO))
        return fields._replace(flaws=(*flaws, *fields.flaws)) if flaws else fields

    def _judge(self, line: Line, fields: Fields, found: Found) -> Outcome:
        names = image_names(fields.image)
        shown = fields.image if "://" not in fields.image else " ".join(map(without_secrets, names))
        if fields.label is None:
            return Outcome(line.number, fields.flaws, shown)
        flaws = list(fields.flaws)
        pictures = self._pictures(names, found, flaws)
        good = {path: one for path, one in pictures.items() if one.size}
        as_read = (_decoded(line.as_read) or "").strip("\n").split(self.delimiter)[1:2]
        first = next(iter(good.values()), Picture(None))
        learnt, kept = self._judge_label(next(iter(as_read), None), fields.label, first, flaws)
        if kept:
            paths = tuple(path for path, one in good.items() if not one.flattened)
            kept = Kept(kept.label, paths, b"" if paths else kept.data, kept.size)
        digests = tuple(one.digest for one in good.values())
        return Outcome(
            line.number, tuple(flaws), shown, fields.label, learnt, kept, digests, tuple(pictures)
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


def _decoded(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return None
