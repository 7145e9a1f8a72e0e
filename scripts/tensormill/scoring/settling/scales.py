"""Which outputs are quantised codes, and the scale and zero point that make them values."""

import math

import numpy as np

from tensormill.core.errors import UserError
from tensormill.exports.geometry import Array
from tensormill.scoring.heads.base import CODE_TYPES, Integers, is_whole
from tensormill.scoring.outputs import Spec
from tensormill.scoring.settling import axes
from tensormill.scoring.settling.readings import Readings
from tensormill.scoring.settling.samples import Reading
from tensormill.scoring.signature import OutputSignature

_MANY_LEVELS = 32
_IS_LINEAR = 0.95  # a correlation of codes with the reference's values


class Scales:
    def __init__(self, readings: Readings) -> None:
        self.assumptions: list[str] = []
        self._readings = readings
        self._samples = readings.samples
        self._stated = readings.stated
        self._origin = readings.source.origin

    def applied(self) -> Reading:
        """The usual reading with its scales. Codes that need one, and have none, are refused."""
        reading = [self._with_given_scale(*each) for each in enumerate(self._readings.usual)]
        lacking = []
        for index, output in enumerate(reading):
            role = "values" if output.scale else self._role(index, output)
            is_compared = bool(self._readings.reference.samples)
            if role == "codes" or (role == "order" and is_compared):
                scaled = self._with_scale_of_reference(index, output, role)
                if scaled:
                    reading[index] = scaled
                else:
                    lacking.append(index)
        if lacking:
            raise self._refusal(reading, lacking)
        return tuple(reading)

    def _with_given_scale(self, index: int, output: OutputSignature) -> OutputSignature:
        stated, declared = self._stated.outputs[index], self._stated.declared[index]
        given = stated if stated.scale else declared
        bare = output.changed(scale=(), zero_point=(), axis=None)
        if not given.scale:
            return bare
        if _is_float(output.dtype):
            is_of_codes = given is declared or not _is_float(stated.dtype or "float32")
            if is_of_codes and not all(map(is_whole, self._samples.values(bare, index))):
                self.assumptions.append(
                    f"the device has dequantised the output {output.name}, whose values are not "
                    "whole, so its scale in `signature` is not applied"
                )
                return bare
        elif given is declared and declared.dtype != output.dtype:
            return bare
        axis = self._axis(given, output) if len(given.scale) > 1 else None
        return output.changed(scale=given.scale, zero_point=given.zero_point, axis=axis)

    def _axis(self, given: OutputSignature, output: OutputSignature) -> int:
        """Counted from the end, since a file may lack the batch axis."""
        shape = output.shape or ()
        axis = given.axis or 0
        if axis >= 0:
            axis -= len(given.shape or shape)
        if not -len(shape) <= axis < 0 or shape[axis] != len(given.scale):
            raise UserError(
                f"{self._origin}: the output {output.name} is {Spec(output.dtype or '', shape)}, "
                f"which has no {len(given.scale):,} channels on axis {given.axis}. "
                "Correct its `axis` or its `scale` in `signature`."
            )
        return axis

    def _role(self, index: int, output: OutputSignature) -> Integers:
        dtype = self._integer_type(index, output)
        head = self._readings.head
        if not dtype:
            return "values"
        if head.knows_shapes:
            shape = axes.unbatched(axes.turned(output.shape or (), output.layout))
            return head.integers(Spec(dtype, shape), self._samples.frame)
        # Any integers may be meant here, but not in place of the reference's real values.
        is_told = self._readings.source.form != "bytes" or self._stated.type_of(index)
        if dtype not in CODE_TYPES or (head.takes_any_type and is_told):
            return "values"
        pair = self._readings.reference.paired(output, index)
        return "codes" if pair and not is_whole(pair[1]) else "values"

    def _integer_type(self, index: int, output: OutputSignature) -> str | None:
        """A text does not say, but a model's real values are not all whole."""
        told = self._stated.type_of(index)
        if self._readings.source.form != "text":
            return None if _is_float(output.dtype) or (told and _is_float(told)) else output.dtype
        declared = self._stated.declared[index].dtype
        if not told and declared and not all(map(is_whole, self._samples.values(output, index))):
            return None  # the device has dequantised them
        if told := told or declared:
            return None if _is_float(told) else told
        arrays = [array for sample in self._samples.stored.values() for array in sample]
        if not arrays or not all(map(is_whole, arrays)):
            return None
        levels = np.unique(np.concatenate(arrays))
        pair = self._readings.reference.paired(output, index)
        is_quantised = len(levels) >= _MANY_LEVELS or (pair and not is_whole(pair[1]))
        if is_quantised and levels[0] >= -128 and levels[-1] <= 255:
            return "int8" if levels[0] < 0 else "uint8"
        return None

    def _fitted(self, index: int, output: OutputSignature) -> OutputSignature | None:
        """With the scale that best gives the reference's values, if one does."""
        fits = []
        for each in self._with_either_sign(index, output):
            pair = self._readings.reference.paired(each, index)
            if pair and (correlation := axes.correlation(*pair)) > _IS_LINEAR:
                fits.append((correlation, _with_spread_of(each, *pair)))
        return max(fits, key=lambda fit: fit[0])[1] if fits else None

    def _fitted_in_any_order(self, index: int, output: OutputSignature) -> OutputSignature | None:
        """For a run that is shifted or ruined, which the verdict should blame, not the scale."""
        pair = self._readings.reference.paired(output, index)
        if pair and axes.correlation(*map(np.sort, pair)) > _IS_LINEAR:
            return _with_spread_of(output, *pair)
        return None

    def _with_either_sign(self, index: int, output: OutputSignature) -> list[OutputSignature]:
        if self._readings.may_be_signed(index, output):
            return [output.changed(dtype="int8"), output]
        return [output]

    def _with_scale_of_reference(
        self, index: int, output: OutputSignature, role: Integers
    ) -> OutputSignature | None:
        theirs = self._readings.reference.usual_signature[index : index + 1]
        fitted = self._fitted(index, output)
        if theirs and theirs[0].dtype in CODE_TYPES and not theirs[0].scale:
            return output if role == "order" and self._is_alike(index, output) else None
        if not fitted and role == "order":
            fitted = self._fitted_in_any_order(index, output)
        if not fitted:
            return None
        if theirs and len(theirs[0].scale) == 1 and theirs[0].dtype == fitted.dtype:
            [scale], [zero_point] = theirs[0].scale, theirs[0].zero_point or (0,)
            is_same_scale = math.isclose(scale, fitted.scale[0], rel_tol=0.05)
            if is_same_scale and abs(zero_point - fitted.zero_point[0]) <= 2:
                self.assumptions.append(
                    f"the output {output.name} has the reference's scale and zero point. "
                    "If not, give its own in `signature`"
                )
                return fitted.changed(scale=(scale,), zero_point=(zero_point,))
        if role == "codes":
            return None
        self.assumptions.append(
            f"the output {output.name} is compared at the scale {fitted.scale[0]:g} and the zero "
            f"point {fitted.zero_point[0]}, which fit the reference best. Its answers depend on "
            "neither. For true errors, give its own in `signature`"
        )
        return fitted

    def _is_alike(self, index: int, output: OutputSignature) -> bool:
        """Two devices' codes can be compared if they are of one type."""
        if self._readings.reference.usual_signature[index].dtype != output.dtype:
            return False
        self.assumptions.append(
            f"the codes of the output {output.name} have the scale of the reference's, and errors "
            "are counted in its steps. For true errors, give both their scales in `signature`"
        )
        return True

    def _refusal(self, reading: list[OutputSignature], lacking: list[int]) -> UserError:
        first = reading[lacking[0]]
        types = [each.dtype for each in self._with_either_sign(lacking[0], first)]
        if self._readings.source.form == "text":
            types = ["whole numbers"]
        held = " or ".join(str(Spec(dtype or "", first.shape or ())) for dtype in types)
        cause = (
            f"{self._origin}: the output {first.name} is {held}: quantised codes, which must be "
            "dequantised. Give `signature` the model's file, or type in each scale and zero point"
        )
        if self._readings.source.form == "text":
            cause += " (if the numbers are the values themselves, set `dtype: float32`)"
        elif self._readings.source.form == "bytes" and not self._stated.type_of(lacking[0]):
            cause += " (if the shape or type is wrong, give their `signature` in full)"
            if first.dtype in ("uint16", "int16"):
                cause += ". Float16 with garbage at the padding looks so too, and needs `dtype`"
        fitted = {index: self._fitted(index, reading[index]) for index in lacking}
        if all(fitted.values()):
            outputs = [fitted.get(index) or output for index, output in enumerate(reading)]
            return UserError(f"{cause}. These fit the reference:", [self._readings.line(outputs)])
        lines = []
        for dtype in types:
            outputs = list(reading)
            for index in lacking:
                own_type = dtype if len(types) > 1 else reading[index].dtype
                outputs[index] = reading[index].changed(dtype=own_type)
            blanks = [reading[index].name for index in lacking]
            lines.append(self._readings.line(outputs, blanks))
        return UserError(f"{cause}:", lines)


def _with_spread_of(output: OutputSignature, codes: Array, values: Array) -> OutputSignature:
    codes, values = codes.astype(np.float64), values.astype(np.float64)
    scale = float(values.std() / codes.std())
    zero_point = round(float(codes.mean() - values.mean() / scale))
    return output.changed(scale=(float(f"{scale:.7g}"),), zero_point=(zero_point,))


def _is_float(dtype: str | None) -> bool:
    return np.dtype(dtype).kind == "f"
