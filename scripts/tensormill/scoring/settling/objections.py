"""Refusing a reading that fits the files' sizes, where their values show a better one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensormill.core.errors import UserError
from tensormill.scoring.heads.base import Head
from tensormill.scoring.outputs import Outputs
from tensormill.scoring.settling import axes, bits, padding
from tensormill.scoring.settling.reference import Reference
from tensormill.scoring.settling.samples import Reading, Samples, reading_in_words
from tensormill.scoring.signature import OutputSignature, Shape, Stated

_CLEAR_GAIN = 0.3  # in the correlation with the reference
_OTHER_SIGN = {"uint8": ("int8", -128), "int8": ("uint8", 128)}  # with the zero point's move


@dataclass(frozen=True)
class Objections:
    source: Outputs
    stated: Stated
    head: Head
    samples: Samples
    reference: Reference
    line: Callable[[Reading], str]  # to paste

    def require_no_better_layout(self, reading: Reading, like_reference: Sequence[Reading]) -> None:
        rivals = [each for each in like_reference if _stored(each) != _stored(reading)]
        self._require_no_better(reading, rivals, "in another layout")

    def require_right_half(self, reading: Reading) -> None:
        """bfloat16 keeps its order when it is read as float16, so a score would only look lower."""
        for index, output in enumerate(reading if self.source.form == "bytes" else ()):
            is_guessed = output.dtype == "float16" and not self.stated.type_of(index)
            if is_guessed and bits.may_be_bfloat16(self.samples.excerpt(index)):
                raise UserError(
                    f"{self.source.origin}: the values of the output {output.name} look like "
                    "bfloat16. Say which they are, with `dtype: bfloat16` or `dtype: float16`."
                )

    def require_right_sign(self, reading: Reading) -> None:
        """A converter may turn a model's int8 into uint8, or the reverse."""
        if self.source.form != "bytes":
            return
        rival = tuple(self._with_other_sign(*each) for each in enumerate(reading))
        self._require_no_better(reading, [rival] if rival != reading else [], "as another type")

    def _with_other_sign(self, index: int, output: OutputSignature) -> OutputSignature:
        declared = self.stated.declared[index]
        is_told = output.dtype in (self.stated.type_of(index), declared.dtype)
        if output.dtype not in _OTHER_SIGN or not is_told:
            return output
        dtype, move = _OTHER_SIGN[output.dtype]
        if output.scale or not declared.scale or declared.dtype != output.dtype:
            return output.changed(dtype=dtype)
        zero_point = tuple(point + move for point in declared.zero_point or (0,))
        return output.changed(dtype=dtype, scale=declared.scale, zero_point=zero_point)

    def _require_no_better(self, reading: Reading, rivals: Sequence[Reading], how: str) -> None:
        if not rivals or self.reference.agrees(reading):
            return
        best = max(rivals, key=self.reference.agreement)
        gain = self.reference.agreement(best) - self.reference.agreement(reading)
        if self.reference.agrees(best) and gain > _CLEAR_GAIN:
            raise UserError(
                f"{self.source.origin}: read as {reading_in_words(reading)}, the results are "
                f"unlike the reference's, but hold its values {how}. Say so with `signature`:",
                [self.line(best)],
            )

    def require_no_filler(self, *readings: Reading) -> None:
        """Padding would be scored as further classes, and 0 outranks a negative logit."""
        if not (self.source.is_checked and self.head.knows_shapes):
            return
        if self.head.is_ragged or self.head.checks_values:
            return
        unpadded = [
            tuple(self._unpadded(index, output) or output for index, output in enumerate(reading))
            for reading in readings
        ]
        lines = [f"{self.line(each)}  # if it is" for each in unpadded if each not in readings]
        if lines:
            lines += [f"{self.line(each)}  # if it is not" for each in readings]
            raise UserError(
                f"{self.source.origin}: read as {' or '.join(map(reading_in_words, readings))}, "
                "the results' rows or channels end in one constant. Say whether that is padding:",
                lines,
            )

    def _unpadded(self, index: int, output: OutputSignature) -> OutputSignature | None:
        shape = output.shape or ()
        known = [self.stated.declared[index], *self.reference.usual_signature[index : index + 1]]
        is_vouched_for = any(
            sorted(axes.squeezed(each.shape or ())) == sorted(axes.squeezed(shape))
            for each in known
        )
        if is_vouched_for or self.stated.outputs[index].shape is not None:
            return None
        flat = output.changed(layout=None, scale=(), zero_point=())
        unpadded = padding.without_filler(output, self.samples.values(flat, index))
        if unpadded and unpadded.layout != "nc1hwc0" and shape[-1] in self.samples.frame.size:
            return None  # the tensor's own padding, as of a short text
        return unpadded


def _stored(reading: Reading) -> list[tuple[int, Shape]]:
    return [(np.dtype(each.dtype).itemsize, axes.squeezed(each.shape or ())) for each in reading]
