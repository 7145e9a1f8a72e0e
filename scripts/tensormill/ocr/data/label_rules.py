"""What PaddleOCR's label encoders make of a label."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.ocr.architectures import steps_needed
from tensormill.ocr.data.images import CheckedImage
from tensormill.ocr.data.outcome import (
    ALL_CROSSED,
    ALL_IGNORED,
    ALTERED,
    BAD_BOXES,
    BOX_OUTSIDE,
    CROSSED,
    DROPPED,
    EMPTY_LABEL,
    IMPOSSIBLE,
    LOWER_CASED,
    NO_AREA,
    NO_BOXES,
    NO_CLASS,
    TOO_FEW_STEPS,
    TOO_LONG,
    UNKNOWN,
    USED,
    Flaw,
    KeptLine,
)
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.splits import Transforms
from tensormill.ocr.transforms import RESERVED_LENGTH, text_encoder

_CTC_ENCODERS = ("CTCLabelEncode", "MultiLabelEncode")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ufeff]")

Point = Sequence[float]
Size = tuple[int, int]  # an image's width and height
Judged = tuple[str, Flaw | None]  # the label that is learnt, and what is wrong


class LabelRule:
    """For an encoder that is not known here: every label passes."""

    def judge(self, label: str, size: Size | None) -> Judged:
        return "", None

    def mended(self, label: str) -> str:
        return label

    def once_fixed(self) -> "LabelRule":
        """The rule under the config and dictionary of fixed/."""
        return self


@dataclass(frozen=True, kw_only=True)
class TextRule(LabelRule):
    known: frozenset[str] | None  # None: every character
    lower_case: bool
    max_length: int
    reserved: int  # of max_length, for start and end marks
    is_ctc: bool
    time_steps: int | None

    def judge(self, label: str, size: Size | None) -> Judged:
        if not label.strip("\r"):
            return "", Flaw(DROPPED, EMPTY_LABEL)
        if len(label) > self.max_length:
            with_cr = " with its CR" if label.endswith("\r") else ""
            detail = f"{len(label)} characters{with_cr}; max_text_length is {self.max_length}"
            return "", Flaw(DROPPED, TOO_LONG, detail)
        label = label.removesuffix("\r")
        learnt = label.lower() if self.lower_case else label
        flaw = Flaw(ALTERED, LOWER_CASED) if learnt != label else None
        if self.known is not None and not self.known.issuperset(learnt):
            unknown = [repr(char) for char in dict.fromkeys(learnt) if char not in self.known]
            learnt = "".join(char for char in learnt if char in self.known)
            flaw = Flaw(ALTERED if learnt else DROPPED, UNKNOWN, " ".join(unknown))
        if learnt and len(learnt) > self.max_length - self.reserved:
            detail = f"{len(learnt)} characters; this head takes {self.max_length - self.reserved}"
            return "", Flaw(DROPPED, TOO_LONG, detail)
        # A short label fits even if every character is doubled, so its steps are not counted.
        if self.time_steps is not None and 2 * len(learnt) > self.time_steps:
            needed = steps_needed(learnt)
            if needed > self.time_steps:
                detail = f"it needs {needed}, and the model has {self.time_steps}"
                flaw = Flaw(IMPOSSIBLE, TOO_FEW_STEPS, detail)
        return learnt, flaw

    def mended(self, label: str) -> str:
        if not label.isprintable():
            label = _CONTROL.sub("", label.replace("\t", " "))
        return label.lower() if self.lower_case else label

    def once_fixed(self) -> LabelRule:
        return replace(self, known=None)


@dataclass(frozen=True)
class ClassRule(LabelRule):
    names: tuple[Any, ...]

    def judge(self, label: str, size: Size | None) -> Judged:
        if label in self.names:
            return label, None
        return "", Flaw(DROPPED, NO_CLASS, f"{label!r:.40} is none of {list(self.names)}")

    def mended(self, label: str) -> str:
        return label if label in self.names else label.strip()

    def once_fixed(self) -> LabelRule:
        return ClassRule(tuple(map(str, self.names)))


class BoxRule(LabelRule):
    def judge(self, label: str, size: Size | None) -> Judged:
        try:
            boxes = json.loads(label)
            if len(boxes) == 0:
                return "", Flaw(DROPPED, NO_BOXES)
            polygons = [np.array(box["points"], np.float32) for box in boxes]
            texts = [box["transcription"] for box in boxes]
        except KeyError as error:
            return "", Flaw(DROPPED, BAD_BOXES, f"a box has no {error}")
        except (ValueError, TypeError, OverflowError, RecursionError):
            detail = "it must be a JSON list of objects, with `points` and `transcription`"
            return "", Flaw(DROPPED, BAD_BOXES, detail)
        if any(polygon.shape[1:] != (2,) or len(polygon) < 3 for polygon in polygons):
            return "", Flaw(DROPPED, BAD_BOXES, "`points` must hold three or more [x, y]")
        pairs = zip(polygons, texts, strict=True)
        not_ignored = [polygon for polygon, text in pairs if text not in ("*", "###")]
        return "", _geometry_flaw(not_ignored, polygons, size)

    def mended(self, label: str) -> str:
        label = label.replace("\t", " ").strip()
        if label.startswith('"[') and label.endswith(']"'):  # a spreadsheet has quoted the cell
            label = label[1:-1].replace('""', '"')
        _, flaw = self.judge(label, size=None)
        if not flaw or flaw.reason not in (CROSSED, ALL_CROSSED):
            return label
        boxes = json.loads(label)
        for box in boxes:
            order = uncrossed_order(np.array(box["points"], np.float32))
            if order:
                box["points"] = [box["points"][index] for index in order]
        # A lone surrogate goes back to the escape that it came from.
        return json.dumps(boxes, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _geometry_flaw(
    not_ignored: list[NDArray[Any]], polygons: list[NDArray[Any]], size: Size | None
) -> Flaw | None:
    if not not_ignored:
        return Flaw(USED, ALL_IGNORED)
    crossed = [polygon for polygon in not_ignored if uncrossed_order(polygon)]
    if crossed:
        reason = ALL_CROSSED if len(crossed) == len(not_ignored) else CROSSED
        return Flaw(ALTERED, reason, " ".join(f"({x:g}, {y:g})" for x, y in crossed[0]))
    if not any(_has_area(polygon) for polygon in not_ignored):
        return Flaw(USED, NO_AREA)
    if size and any(_is_outside(polygon, size) for polygon in polygons):
        width, height = size
        return Flaw(USED, BOX_OUTSIDE, f"the image is {width}x{height}")
    return None


def _is_outside(polygon: NDArray[Any], size: Size) -> bool:
    return bool(((polygon.min(axis=0) >= size) | (polygon.max(axis=0) <= 0)).any())


def _has_area(polygon: NDArray[Any]) -> bool:
    """PaddleOCR ignores a box of less than a pixel."""
    x, y = np.nan_to_num(polygon).astype(np.float64).T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2  # the shoelace formula
    return bool(area >= 1)


def uncrossed_order(polygon: NDArray[Any]) -> list[int] | None:
    """If two sides of a box with four corners cross, the order that goes round it instead."""
    if len(polygon) != 4:
        return None
    a, b, c, d = polygon.tolist()
    if _segments_cross(b, c, d, a):
        return [0, 1, 3, 2]
    if _segments_cross(a, b, c, d):
        return [0, 2, 1, 3]
    return None


def _segments_cross(a: Point, b: Point, c: Point, d: Point) -> bool:
    """Whether the segment from a to b crosses the one from c to d."""
    return _side(a, b, c) * _side(a, b, d) < 0 and _side(c, d, a) * _side(c, d, b) < 0


def _side(start: Point, end: Point, point: Point) -> float:
    """Its sign says on which side of the line the point lies."""
    start_x, start_y = start
    end_x, end_y = end
    x, y = point
    return (end_x - start_x) * (y - start_y) - (end_y - start_y) * (x - start_x)


def label_rule(
    transforms: Transforms, dictionary: Dictionary | None, time_steps: int | None
) -> LabelRule:
    encoder = text_encoder(transforms)
    if encoder:
        max_length = transforms[encoder].get("max_text_length")
        if type(max_length) is not int or max_length < 1:
            raise UserError(
                f"Global.max_text_length must be a whole number, not {max_length!r:.60}."
            )
        is_ctc = encoder in _CTC_ENCODERS
        return TextRule(
            known=frozenset(dictionary.index) if dictionary else None,
            lower_case=dictionary is not None and dictionary.lower_case,
            max_length=max_length,
            reserved=RESERVED_LENGTH[encoder],
            is_ctc=is_ctc,
            time_steps=time_steps if is_ctc else None,
        )
    if "ClsLabelEncode" in transforms:
        names = transforms["ClsLabelEncode"].get("label_list")
        if not isinstance(names, list):
            raise UserError("Global.label_list must list the classes, such as ['0', '180'].")
        return ClassRule(tuple(names))
    return BoxRule() if "DetLabelEncode" in transforms else LabelRule()


@dataclass(frozen=True, kw_only=True)
class SampleChecker:
    """What label files and databases share: the verdict on an image with its label."""

    rule: LabelRule
    ignore_orientation: bool

    @cached_property
    def _fixed_rule(self) -> LabelRule:
        return self.rule.once_fixed()

    def _judge_label(
        self, as_read: str | None, meant: str, image: CheckedImage, flaws: list[Flaw]
    ) -> tuple[str, KeptLine | None]:
        """Add to `flaws`. Return what is learnt, and what fixed/ keeps."""
        learnt, flaw = self.rule.judge(meant if as_read is None else as_read, image.size)
        if flaw:
            flaws.append(flaw)
        mended = self.rule.mended(meant)
        is_usable = True
        if flaw or mended != as_read:
            _, remaining = self._fixed_rule.judge(mended, image.size)
            if remaining and remaining.verdict != USED:
                is_usable = False
                if all(remaining.reason != other.reason for other in flaws):
                    detail = f"once repaired, {remaining.detail}"
                    flaws.append(remaining._replace(verdict=USED, detail=detail))
        if any(other.verdict == DROPPED for other in flaws):
            learnt = ""
        if not is_usable or image.size is None:
            return learnt, None
        return learnt, KeptLine(mended, data=image.flattened, size=image.size)
