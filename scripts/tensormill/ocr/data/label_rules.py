"""What PaddleOCR's label encoders make of a label."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensormill.core.errors import UserError
from tensormill.ocr.data import outcome
from tensormill.ocr.data.boxes import has_area, uncrossed_order
from tensormill.ocr.data.outcome import ALTERED, DROPPED, IMPOSSIBLE, USED, Flaw
from tensormill.ocr.dictionary import Dictionary
from tensormill.ocr.time_steps import steps_needed

# The others keep two places for their start and end marks.
_SPARE_PLACES = {
    "CTCLabelEncode": 0,
    "MultiLabelEncode": 2,
    "SARLabelEncode": 2,
    "NRTRLabelEncode": 2,
}
_CTC_ENCODERS = ("CTCLabelEncode", "MultiLabelEncode")
_CONTROL = re.compile(r"[\x00-\x1f\x7f\ufeff]")

Size = tuple[int, int]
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


@dataclass(frozen=True)
class TextRule(LabelRule):
    known: frozenset[str] | None  # None: every character
    lower_case: bool
    longest: int
    spare: int
    is_ctc: bool
    time_steps: int | None

    def judge(self, label: str, size: Size | None) -> Judged:
        if not label.strip("\r"):
            return "", Flaw(DROPPED, outcome.EMPTY_LABEL)
        if len(label) > self.longest:
            with_cr = " with its CR" * label.endswith("\r")
            detail = f"{len(label)} characters{with_cr}; max_text_length is {self.longest}"
            return "", Flaw(DROPPED, outcome.TOO_LONG, detail)
        label = label.removesuffix("\r")
        learnt = label.lower() if self.lower_case else label
        flaw = Flaw(ALTERED, outcome.LOWER_CASED) if learnt != label else None
        if self.known is not None and not self.known.issuperset(learnt):
            unknown = " ".join(repr(c) for c in dict.fromkeys(learnt) if c not in self.known)
            learnt = "".join(c for c in learnt if c in self.known)
            flaw = Flaw(ALTERED if learnt else DROPPED, outcome.UNKNOWN, unknown)
        if learnt and len(learnt) > self.longest - self.spare:
            detail = f"{len(learnt)} characters; this head takes {self.longest - self.spare}"
            return "", Flaw(DROPPED, outcome.TOO_LONG, detail)
        steps = self.time_steps
        if (
            steps is not None
            and 2 * len(learnt) > steps
            and (needed := steps_needed(learnt)) > steps
        ):
            detail = f"it needs {needed}, and the model has {steps}"
            flaw = Flaw(IMPOSSIBLE, outcome.TOO_FEW_STEPS, detail)
        return learnt, flaw

    def mended(self, label: str) -> str:
        label = label if label.isprintable() else _CONTROL.sub("", label.replace("\t", " "))
        return label.lower() if self.lower_case else label

    def once_fixed(self) -> LabelRule:
        return replace(self, known=None)


@dataclass(frozen=True)
class ClassRule(LabelRule):
    names: tuple[Any, ...]

    def judge(self, label: str, size: Size | None) -> Judged:
        if label in self.names:
            return label, None
        return "", Flaw(DROPPED, outcome.NO_CLASS, f"{label!r:.40} is none of {list(self.names)}")

    def mended(self, label: str) -> str:
        return label if label in self.names else label.strip()

    def once_fixed(self) -> LabelRule:
        return ClassRule(tuple(map(str, self.names)))


class BoxRule(LabelRule):
    def judge(self, label: str, size: Size | None) -> Judged:
        try:
            boxes = json.loads(label)
            if not len(boxes):
                return "", Flaw(DROPPED, outcome.NO_BOXES)
            polygons = [np.array(box["points"], np.float32) for box in boxes]
            ignored = [box["transcription"] in ("*", "###") for box in boxes]
        except KeyError as error:
            return "", Flaw(DROPPED, outcome.BAD_BOXES, f"a box has no {error}")
        except (ValueError, TypeError, OverflowError, RecursionError):
            detail = "it must be a JSON list of objects, with `points` and `transcription`"
            return "", Flaw(DROPPED, outcome.BAD_BOXES, detail)
        if any(one.shape[1:] != (2,) or len(one) < 3 for one in polygons):
            return "", Flaw(DROPPED, outcome.BAD_BOXES, "`points` must hold three or more [x, y]")
        counted = [one for one, is_ignored in zip(polygons, ignored, strict=True) if not is_ignored]
        return "", _geometry_flaw(counted, polygons, size)

    def mended(self, label: str) -> str:
        label = label.replace("\t", " ").strip()
        if label.startswith('"[') and label.endswith(']"'):  # a spreadsheet has quoted the cell
            label = label[1:-1].replace('""', '"')
        flaw = self.judge(label, None)[1]
        if not flaw or flaw.reason not in (outcome.CROSSED, outcome.ALL_CROSSED):
            return label
        boxes = json.loads(label)
        for box in boxes:
            if order := uncrossed_order(np.array(box["points"], np.float32)):
                box["points"] = [box["points"][place] for place in order]
        # A lone surrogate goes back to the escape that it came from.
        return json.dumps(boxes, ensure_ascii=False).encode(errors="backslashreplace").decode()


def _geometry_flaw(
    counted: list[NDArray[Any]], every: list[NDArray[Any]], size: Size | None
) -> Flaw | None:
    if not counted:
        return Flaw(USED, outcome.ALL_IGNORED)
    if crossed := [one for one in counted if uncrossed_order(one)]:
        reason = outcome.ALL_CROSSED if len(crossed) == len(counted) else outcome.CROSSED
        return Flaw(ALTERED, reason, " ".join(f"({x:g}, {y:g})" for x, y in crossed[0]))
    if not any(map(has_area, counted)):
        return Flaw(USED, outcome.NO_AREA)
    if size and any(((one.min(0) >= size) | (one.max(0) <= 0)).any() for one in every):
        return Flaw(USED, outcome.BOX_OUTSIDE, f"the image is {size[0]}x{size[1]}")
    return None


def text_encoder(transforms: dict[str, dict[str, Any]]) -> str | None:
    return next((name for name in transforms if name in _SPARE_PLACES), None)


def label_rule(
    transforms: dict[str, dict[str, Any]], dictionary: Dictionary | None, time_steps: int | None
) -> LabelRule:
    if encoder := text_encoder(transforms):
        longest = transforms[encoder].get("max_text_length")
        if type(longest) is not int or longest < 1:
            raise UserError(f"Global.max_text_length must be a whole number, not {longest!r:.60}.")
        known = frozenset(dictionary.index) if dictionary else None
        lower_case, is_ctc = bool(dictionary and dictionary.lower_case), encoder in _CTC_ENCODERS
        steps = time_steps if is_ctc else None
        return TextRule(known, lower_case, longest, _SPARE_PLACES[encoder], is_ctc, steps)
    if "ClsLabelEncode" in transforms:
        if not isinstance(names := transforms["ClsLabelEncode"].get("label_list"), list):
            raise UserError("Global.label_list must list the classes, such as ['0', '180'].")
        return ClassRule(tuple(names))
    return BoxRule() if "DetLabelEncode" in transforms else LabelRule()
